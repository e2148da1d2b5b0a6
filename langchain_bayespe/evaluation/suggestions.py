"""Which rows to label next."""

from numbers import Integral

import numpy as np

from langchain_bayespe import runtime
from langchain_bayespe.classifier import BayesPEClassifier, Inputs
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prompts.inputs import as_list, fingerprint, to_texts
from langchain_bayespe.scoring.vectors import embed
from langchain_bayespe.settings import Snapshot
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.steps import all_or_raise


def suggest_rows(classifier: BayesPEClassifier, inputs: Inputs, n: int = 20) -> list[int]:
    """The positions of `n` unlabelled inputs that the classifier is unsure of and that differ from each other.

    Copies, and rows that the classifier was fitted or certified on, are left out, so fewer may come back.
    The suggested rows are no random sample, so the classifier records them and will refuse to certify on
    them. Its fit and its certificate stay as they are.

    Example:
        ```python
        to_label = [unlabelled[row] for row in suggest_rows(triage, unlabelled, n=20)]
        ```

    Raises:
        InputError: An input is empty or has the wrong fields. This comes before any model call.
    """
    if not isinstance(n, Integral) or n < 1:
        raise ConfigurationError(f"n must be a whole number of at least 1; got {n!r}.")
    snapshot = classifier.snapshot()
    ensemble = snapshot.ensemble
    texts = to_texts(as_list(inputs), ensemble.fields)
    labelled = _labelled(snapshot)
    first_rows = {fingerprint(text): row for row, text in reversed(list(enumerate(texts)))}
    rows = sorted(row for key, row in first_rows.items() if key not in labelled)
    if len(rows) > n:
        candidates = [texts[row] for row in rows]
        outcomes = all_or_raise(runtime.run(ensemble.outcomes(candidates, labelled=True)))
        probabilities = np.array([outcome.probabilities for outcome in outcomes])
        vectors = runtime.run(embed(ensemble.embeddings, candidates)) if ensemble.embeddings else None
        rows = [rows[place] for place in unsure_and_varied(probabilities, n, vectors)]
    state = classifier.state
    classifier.state = state.model_copy(update={"ledger": state.ledger.teach(fingerprint(texts[row]) for row in rows)})
    return rows


def _labelled(snapshot: Snapshot) -> frozenset[str]:
    ledger, shown = snapshot.state.ledger, snapshot.ensemble.setup.demonstrations
    examples = [fingerprint(example.text) for example in shown.pool] if shown else []
    return ledger.fitted.union(examples, *(each.rows for each in ledger.tries))


def unsure_and_varied(probabilities: Floats, n: int, vectors: Floats | None = None) -> list[int]:
    """Keep taking the row with the most doubt times distance from those taken, by vectors or else by answers."""
    doubt = 1 - probabilities.max(axis=1)
    points = np.sqrt(probabilities) if vectors is None else vectors
    chosen = [int(doubt.argmax())]
    distance = np.full(len(points), np.inf)
    while len(chosen) < n:
        distance = np.minimum(distance, np.linalg.norm(points - points[chosen[-1]], axis=1))
        worth = doubt * distance
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
    return chosen
