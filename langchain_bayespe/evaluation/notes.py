"""What to keep in mind when reading an evaluation."""

from collections.abc import Iterator, Mapping

from langchain_bayespe.evaluation.scored import Answers
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.settings import Snapshot
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.stats.metrics import accuracy


def on_rows(
    snapshot: Snapshot, rows: Rows, traffic: Rows, folds: int, *, held_out: bool, audited: bool
) -> Iterator[str]:
    """How the rows were used, and where they fall short."""
    count = len(rows.y)
    if held_out:
        yield (
            f"The classifier is judged as it is served, on {count} rows that it was not fitted on (it was fitted on "
            f"{len(snapshot.state.ledger.fitted)}). Baselines that need fitting are cross-validated on these rows, "
            f"in {folds} folds, so each is fitted on about {count - count // folds}."
        )
    else:
        yield f"Cross-validated on {count} rows: each of {folds} folds is answered by a fit on the others."
        if snapshot.state.fit:
            yield "The classifier was fitted on some of these rows, so its own fit is not the one judged."
    if snapshot.certificate and not audited:
        yield f"Its own certificate, not tested here as it has used or suggested some rows: {snapshot.certificate}."
    if len(traffic.y) < count:
        yield (
            f"The verdict rests on {len(traffic.y)} rows sampled to match class_prior. The other figures use all "
            "rows, and count against class_prior where their label mix differs from it."
        )
    if copies := count - len(set(rows.fingerprints)):
        yield f"{copies} rows repeat another's text. Unless real traffic repeats as much, the intervals are too narrow."
    if absent := len(snapshot.label_values) - len(set(rows.y)):
        yield f"No row has {absent} of the {len(snapshot.label_values)} labels, so nothing is known about those."


def on_answers(answers: Mapping[str, Answers], y: Indices) -> Iterator[str]:
    """Signs that the model is not earning its calls."""
    ours = answers["ours"]
    if unreadable := int((~ours.readable).sum()):
        yield f"The model named none of the labels for {unreadable} rows. They are never accepted."
    if "embeddings" in answers and accuracy(answers["embeddings"].probabilities, y) >= accuracy(ours.probabilities, y):
        yield "The embeddings alone are at least as accurate here: the model's prompts add little."
