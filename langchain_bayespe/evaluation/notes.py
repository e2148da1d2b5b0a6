"""What to keep in mind when reading an evaluation."""

from collections.abc import Iterator
from typing import Any

from langchain_bayespe.evaluation.baselines import Contest
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL


def on_rows(judged: Certifiable[Any, Any], rows: Rows, traffic: Rows, *, audited: bool) -> Iterator[str]:
    """How the rows were used, and where they fall short."""
    if not audited and (certificate := judged.certificate):
        yield f"Its own certificate, not tested here as it has used or suggested some rows: {certificate}."
    if judged.tags:
        yield "The table rates the confidence: its accuracy is how often that tells a right set from a wrong one."
    if len(traffic) < len(rows):
        yield (
            f"The verdict rests on {len(traffic)} rows sampled to match class_prior. The other figures use all "
            "rows, and count against class_prior where their label mix differs from it."
        )
    if related := len(rows) - len(set(rows.relations.clusters.tolist())):
        yield f"{related} rows repeat another's text or group. The verdict allows for that, but the intervals don't."


def on_answers(contest: Contest) -> Iterator[str]:
    """Labels that nothing is known about, and signs that the model is not earning its calls."""
    answers, y, labels = contest.answers, contest.y, len(contest.labels)
    if absent := labels - len(set(y.tolist()) - {NO_LABEL}):
        yield f"No row has {absent} of the {labels} labels, so nothing is known about those."
    if (
        contest.prompts
        and "embeddings" in answers
        and answers["embeddings"].correct(y).sum() >= answers["ours"].correct(y).sum()
    ):
        yield "The embeddings alone are at least as accurate here: the model's prompts add little."
