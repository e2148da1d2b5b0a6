"""Running a yes/no classifier over more context than its model takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.claims.passages import SHORTEST_CHARS, Passages
from langchain_bayespe.ensemble.serving import SPLITS_LONG_INPUTS, marked
from langchain_bayespe.errors import ConfigurationError, InputTooLongError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.running.steps import Steps, batch_rows
from langchain_bayespe.task.prediction import Prediction

_OVERLAP_CHARS = 200

Shrink = Callable[[list[Document], Mapping[str, str]], Sequence[list[Document]]]
"""From passages that are too long, and the check's other fields, to shorter ones to try."""


class Verdict(NamedTuple):
    """A check's prediction, and the passages that it was about."""

    prediction: Prediction
    passages: list[Document]

    @property
    def passed(self) -> bool:
        return self.prediction["label"] is True

    @property
    def probability(self) -> float:
        return self.prediction["probabilities"][True]


def require_yes_or_no(check: Certifiable[Any, Any], user: str) -> None:
    if sorted(map(repr, check.task.values)) != ["False", "True"]:
        raise ConfigurationError(f"{user} needs a check with the labels True and False; got {check.task.values}.")


def narrowed(passages: list[Document], fields: Mapping[str, str]) -> Sequence[list[Document]]:
    """The half of the sentences that bears on the question and the answer, however far apart they stand."""
    whole = Passages(passages)
    return [[Document(whole.narrowed(" ".join(fields.values()), len(whole.text) // 2))]]


def halves(passages: list[Document], fields: Mapping[str, str]) -> Sequence[list[Document]]:
    """As a certificate of format 1 was earned with."""
    if len(passages) > 1:
        return passages[: len(passages) // 2], passages[len(passages) // 2 :]
    text = passages[0].page_content
    middle, overlap = len(text) // 2, min(_OVERLAP_CHARS, len(text) // 8)
    parts = (text[: middle + overlap], text[middle - overlap :])
    return [[passages[0].model_copy(update={"page_content": part})] for part in parts]


def best_verdicts(
    check: Runnable[Any, Prediction],
    jobs: Mapping[int, tuple[list[Document], dict[str, str]]],
    configs: Sequence[RunnableConfig],
    failures: dict[int, Any],
    shrink: Shrink = narrowed,
) -> Steps[dict[int, Verdict]]:
    """Check each row's passages with its other fields. What is too long is shrunk, and the best part counts."""
    best: dict[int, Verdict] = {}
    failed: dict[int, Exception] = {}
    parts = [(row, passages) for row, (passages, _) in jobs.items()]
    while parts:
        errors: dict[int, Exception] = {}
        inputs = {
            place: {"context": Passages(passages).text, **jobs[row][1]} for place, (row, passages) in enumerate(parts)
        }
        predictions = yield from batch_rows(
            check, inputs, marked([configs[row] for row, _ in parts], SPLITS_LONG_INPUTS), errors
        )
        for place, prediction in predictions.items():
            row, verdict = parts[place][0], Verdict(prediction, parts[place][1])
            best[row] = max(best.get(row, verdict), verdict, key=lambda each: (each.passed, each.probability))
        smaller = []
        for place, error in errors.items():
            (row, passages), chars = parts[place], len(inputs[place]["context"])
            shrinks = isinstance(error, InputTooLongError) and chars > SHORTEST_CHARS
            if less := [
                part for part in (shrink(passages, jobs[row][1]) if shrinks else ()) if len(Passages(part).text) < chars
            ]:
                smaller += [(row, part) for part in less]
            else:
                failed[row] = error
        parts = [(row, passages) for row, passages in smaller if row not in failed]
    failures.update(failed)
    return {row: verdict for row, verdict in best.items() if row not in failed}
