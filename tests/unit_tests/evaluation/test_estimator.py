import numpy as np
import pandas as pd
import pytest
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_predict, cross_val_score

from langchain_bayespe import BayesPEClassifier, BayesPEEstimator, InputError
from tests.support import TEAMS, classifier, rows

TEXTS, LABELS = rows(90)
FORMS = {
    "list": TEXTS,
    "list of rows": [[text] for text in TEXTS],
    "array": np.array(TEXTS),
    "column": np.array(TEXTS)[:, None],
    "series": pd.Series(TEXTS, index=range(90, 0, -1)),
    "frame": pd.DataFrame({"subject": "Help", "body": TEXTS}),
}


@pytest.fixture
def estimator():
    return BayesPEEstimator(classifier(instructions=["Which team?", "Route this."]))


@pytest.mark.parametrize("form", FORMS)
def test_cross_validation_asks_about_each_row_once(estimator, form):
    assert cross_val_score(estimator, FORMS[form], LABELS, cv=3, scoring="neg_log_loss").mean() > -0.5
    assert len(estimator.classifier.model.prompts) == 2 * 90
    assert estimator.classifier.state.fit is None


def test_columns_follow_the_sorted_classes(estimator):
    fitted = estimator.fit(TEXTS, LABELS)
    assert fitted.classes_.tolist() == ["billing", "sales", "technical"]
    served = fitted.classifier_.invoke(TEXTS[0])
    assert dict(zip(fitted.classes_, fitted.predict_proba(TEXTS[:1])[0], strict=True)) == served["probabilities"]
    assert fitted.predict(TEXTS[:1]).tolist() == [served["label"]]
    assert clone(fitted).classifier.model is fitted.classifier.model
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEXTS)


def test_labels_may_be_encoded_or_in_another_case(estimator):
    probabilities = cross_val_predict(estimator, TEXTS, LABELS, cv=3, method="predict_proba")
    assert (np.sort(TEAMS)[probabilities.argmax(axis=1)] == LABELS).mean() > 0.8
    shouted = [label.upper() for label in LABELS]
    assert estimator.fit(TEXTS, shouted).score(TEXTS, shouted) > 0.8


def test_numbers_never_swap_the_labels(estimator):
    fitted = estimator.fit(TEXTS, [sorted(TEAMS).index(label) for label in LABELS]).classifier_
    assert np.equal([each["label"] for each in fitted.batch(TEXTS)], LABELS).mean() > 0.8
    for each in (estimator, BayesPEEstimator(BayesPEClassifier(model=None, labels=TEAMS))):
        with pytest.raises(InputError, match="Pass the labels themselves"):
            each.fit(TEXTS, [TEAMS.index(label) for label in LABELS])


@pytest.mark.parametrize(("y", "message"), [(["sales", "Sales"], "one way"), ([0, 1], "not one of")])
def test_unclear_labels_are_refused(estimator, y, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(TEXTS[:2], y)


# MAPIE itself refuses a flat list of strings, whatever the estimator.
@pytest.mark.parametrize("form", ["list of rows", "array", "frame"])
def test_mapie_makes_sets_that_hold_the_truth(estimator, form):
    inputs = FORMS[form]
    split = SplitConformalClassifier(estimator, confidence_level=0.9, prefit=False)
    split.fit(inputs[:20], LABELS[:20]).conformalize(inputs[20:60], LABELS[20:60])
    crossed = CrossConformalClassifier(estimator, confidence_level=0.9, cv=3, random_state=0)
    crossed.fit_conformalize(inputs[:60], LABELS[:60])
    for conformal in (split, crossed):
        _, sets = conformal.predict_set(inputs[60:])
        assert sets[range(30), np.searchsorted(sorted(TEAMS), LABELS[60:])].mean() >= 0.8
        assert sets.sum(axis=1).mean() < 1.5
