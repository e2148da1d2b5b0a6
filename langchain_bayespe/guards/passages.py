"""Running a yes/no check over more context than the model takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.ensemble.serving import SPLITS_LONG_INPUTS, marked
from langchain_bayespe.errors import InputError, InputTooLongError
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.steps import Steps, batch_rows
from langchain_bayespe.task.prediction import Prediction

# If a passage this short is still too long, the question or the answer is to blame.
_SHORTEST_CHARS = 200
_OVERLAP_CHARS = 200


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


def with_text(retrieved: Any) -> list[Document]:
    """What a retriever returned, as the documents that aren't blank."""
    documents = [Document(each) if isinstance(each, str) else each for each in as_list(retrieved or ())]
    if others := [type(each).__name__ for each in documents if not isinstance(each, Document)]:
        raise InputError(f"The retriever must return Documents or strings; it returned a {others[0]}.")
    return [document for document in documents if document.page_content.strip()]


def join(passages: Sequence[Document]) -> str:
    """The passages as one context."""
    return "\n\n".join(passage.page_content for passage in passages)


def chain_request(asked: Mapping[str, Any], passages: list[Document]) -> dict[str, Any]:
    """What an answer chain is given."""
    return {**asked, "context": join(passages), "documents": passages}


def answer_text(answer: Any) -> str:
    """What an answer chain returned, as text."""
    if isinstance(answer, Mapping):
        answer = answer.get("answer", answer)
    return str(getattr(answer, "text", answer or "")).strip()


def best_verdicts(
    check: Runnable[Any, Prediction],
    jobs: Mapping[int, tuple[list[Document], dict[str, str]]],
    configs: Sequence[RunnableConfig],
    failures: dict[int, Any],
) -> Steps[dict[int, Verdict]]:
    """Check each row's passages with its other fields. What is too long is halved, and the best part counts."""
    best: dict[int, Verdict] = {}
    failed: dict[int, Exception] = {}
    parts = [(row, passages) for row, (passages, _) in jobs.items()]
    while parts:
        errors: dict[int, Exception] = {}
        inputs = {place: {"context": join(passages), **jobs[row][1]} for place, (row, passages) in enumerate(parts)}
        predictions = yield from batch_rows(
            check, inputs, marked([configs[row] for row, _ in parts], SPLITS_LONG_INPUTS), errors
        )
        for place, prediction in predictions.items():
            row, verdict = parts[place][0], Verdict(prediction, parts[place][1])
            best[row] = max(best.get(row, verdict), verdict, key=lambda each: (each.passed, each.probability))
        smaller = []
        for place, error in errors.items():
            row, passages = parts[place]
            if isinstance(error, InputTooLongError) and len(join(passages)) > _SHORTEST_CHARS:
                smaller += [(row, half) for half in _halves(passages)]
            else:
                failed[row] = error
        parts = [(row, passages) for row, passages in smaller if row not in failed]
    failures.update(failed)
    return {row: verdict for row, verdict in best.items() if row not in failed}


def _halves(passages: list[Document]) -> tuple[list[Document], list[Document]]:
    if len(passages) > 1:
        return passages[: len(passages) // 2], passages[len(passages) // 2 :]
    # The halves overlap, so that a sentence across the middle stays whole in one of them.
    text = passages[0].page_content
    middle, overlap = len(text) // 2, min(_OVERLAP_CHARS, len(text) // 8)
    first, second = (
        passages[0].model_copy(update={"page_content": half})
        for half in (text[: middle + overlap], text[middle - overlap :])
    )
    return [first], [second]
