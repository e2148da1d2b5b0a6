"""Which rows to label next."""

import numpy as np

from langchain_bayespe import runtime
from langchain_bayespe.classifier import BayesPEClassifier, Inputs
from langchain_bayespe.ensemble import Ensemble
from langchain_bayespe.prompts.inputs import as_list, fingerprint, to_texts
from langchain_bayespe.scoring.vectors import embed
from langchain_bayespe.settings import Snapshot
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.stats.arrays import Floats


def suggest_rows(classifier: BayesPEClassifier, inputs: Inputs, n: int = 20) -> list[int]:
    """The positions of `n` unlabelled inputs that the classifier is unsure of and that differ from each other.

    Every prompt is asked about every candidate, so pass a sample of a large table.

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
    check_whole("n", n)
    snapshot = classifier.snapshot()
    ensemble = snapshot.ensemble
    texts = to_texts(as_list(inputs), ensemble.fields)
    labelled = _labelled(snapshot)
    first_rows = {fingerprint(text): row for row, text in reversed(list(enumerate(texts)))}
    rows = sorted(row for key, row in first_rows.items() if key not in labelled)
    if len(rows) > n:
        probabilities, points = runtime.run(_describe(ensemble, [texts[row] for row in rows]))
        rows = [rows[place] for place in _unsure_and_varied(probabilities, points, n)]
    state = classifier.state
    classifier.state = state.model_copy(update={"ledger": state.ledger.teach(fingerprint(texts[row]) for row in rows)})
    return rows


def _labelled(snapshot: Snapshot) -> frozenset[str]:
    ledger, shown = snapshot.state.ledger, snapshot.ensemble.setup.demonstrations
    examples = [fingerprint(example.text) for example in shown.pool] if shown else []
    return ledger.fitted.union(examples, *(each.rows for each in ledger.tries))


async def _describe(ensemble: Ensemble, texts: list[str]) -> tuple[Floats, Floats]:
    """Each row's probabilities, and a point that lies near those of similar rows."""
    asker, fit = await ensemble.fitted()
    scores = await asker.readable_scores(texts)
    vectors = await embed(ensemble.embeddings, texts) if ensemble.embeddings else None
    corrected = scores if fit.bias is None else scores - np.array(fit.bias)
    probabilities, _ = ensemble.policy(fit.combiner).replay(corrected, vectors if fit.embeddings else None)
    if vectors is None:
        vectors = (scores - scores.mean(axis=2, keepdims=True)).reshape(len(texts), -1)
    return probabilities, vectors


def _unsure_and_varied(probabilities: Floats, points: Floats, n: int) -> list[int]:
    """Keep taking the row with the most doubt times distance from the rows taken."""
    doubt = 1 - probabilities.max(axis=1)
    chosen = [int(doubt.argmax())]
    distance = np.full(len(points), np.inf)
    while len(chosen) < n:
        distance = np.minimum(distance, np.linalg.norm(points - points[chosen[-1]], axis=1))
        worth = doubt * distance
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
    return chosen
