"""A classifier as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.extras import needs_extra
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.calibrated import LOWEST_SCORE
from langchain_bayespe.task.labels import plain

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin  # type: ignore[import-untyped]
    from sklearn.utils.validation import check_consistent_length, check_is_fitted  # type: ignore[import-untyped]


class BayesPEEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Lets scikit-learn and MAPIE fit and score copies of a classifier, on lists, arrays or data frames.

    The copies share the model and its score cache, so cross-validation asks about each row once.
    `predict` gives the likeliest label, and never abstains.

    `fit` raises `InputError` for an unknown label, and predicting before it raises `NotFittedError`.

    Example:
        ```python
        cross_val_score(BayesPEEstimator(triage), texts, labels, scoring="neg_log_loss")
        ```

    Args:
        classifier: Gives the model, the labels and the settings.

    Attributes:
        classifier_: The fitted copy. The classifier that was passed in never changes.
        classes_: All of its labels, sorted, as `y` writes them.
    """

    def __init__(self, classifier: BayesPEClassifier) -> None:
        self.classifier = classifier

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        """Fit a copy of the classifier.

        Example:
            ```python
            estimator = BayesPEEstimator(triage).fit(texts, labels)
            ```

        Args:
            X: A list, an array, a series or a data frame of inputs.
            y: Their labels, or `LabelEncoder`'s codes, which number the labels in sorted order.

        Returns:
            The estimator itself.
        """
        if not isinstance(self.classifier, BayesPEClassifier):
            raise ConfigurationError(f"Pass a BayesPEClassifier; got {type(self.classifier).__name__}.")
        classifier = self.classifier.model_copy()
        task = classifier.task
        given = [plain(each) for each in as_list(np.ravel(y) if np.shape(y)[1:] == (1,) else y)]
        inputs = _inputs(X)
        check_consistent_length(inputs, given)
        classes = _classes(classifier, inputs, given)
        self.classifier_ = classifier.fit(inputs, [task.values[classes.index(each)] for each in given])
        self.classes_, self._columns = np.unique(classes, return_index=True)
        return self

    def predict_proba(self, X: Any) -> Floats:  # noqa: N803
        """Give each label's probability.

        Example:
            ```python
            estimator.predict_proba(other_texts)
            ```

        Args:
            X: A list, an array, a series or a data frame of inputs.

        Returns:
            An array [inputs, labels], in the order of `classes_`.
        """
        check_is_fitted(self)
        return self.classifier_.predict_proba(_inputs(X))[:, self._columns]

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """Give the likeliest label of each input, without abstaining.

        Example:
            ```python
            estimator.predict(other_texts)
            ```

        Args:
            X: A list, an array, a series or a data frame of inputs.

        Returns:
            An array of labels.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def __sklearn_clone__(self) -> Self:
        # The default would copy the model, and leave its cache behind.
        return type(self)(self.classifier)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = tags.input_tags.string = tags.input_tags.dict = True
        return tags


def _inputs(table: Any) -> list[Any]:
    return as_list(table.tolist() if isinstance(table, np.ndarray) else table)


def _classes(classifier: BayesPEClassifier, inputs: list[Any], y: list[Any]) -> list[Any]:
    """Each label as `y` writes it, since scorers compare predictions with `y`."""
    task, labels = classifier.task, classifier.task.labels
    try:
        indices = [task.index(label, f"Row {row}") for row, label in enumerate(y)]
    except InputError:
        # cross_val_predict and MAPIE encode y. Only with the last code is it sure that no label was skipped.
        if not all(type(code) is int and code >= 0 for code in y) or max(y) != len(labels) - 1:
            raise
        return _sorted_codes(classifier, inputs, y)
    written = dict(zip(indices, y, strict=True))
    for index, spelling in zip(indices, y, strict=True):
        if spelling != written[index]:
            raise InputError(f"y writes one label as {spelling!r} and as {written[index]!r}. Spell it one way.")
    return [written.get(index, label.value) for index, label in enumerate(labels)]


def _sorted_codes(classifier: BayesPEClassifier, inputs: list[Any], codes: list[int]) -> list[int]:
    """Each label's code in sorted order, unless the codes may well count the labels as they are listed."""
    values = classifier.task.values
    order = np.argsort(values)
    if (order != np.arange(len(order))).any():
        if classifier.model is None:
            doubtful = True
        else:
            # The model's own scores tell the two readings apart, and the fit then finds them in the cache.
            scores = np.maximum(classifier.label_scores(inputs), LOWEST_SCORE).mean(axis=1)
            scores, rows = scores - scores.mean(axis=0), np.arange(len(codes))
            doubtful = scores[rows, codes].sum() >= scores[rows, order[codes]].sum() - 1e-9
        if doubtful:
            raise InputError(
                f"y holds numbers that may count the labels as they are listed, {values}, where scikit-learn counts "
                "them in sorted order. Pass the labels themselves, or list the classifier's labels in sorted order."
            )
    return [int(code) for code in np.argsort(order)]
