"""Fitting a guard's two checks on verdicts of their own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from langchain_bayespe.claims.check import ClaimCheck
from langchain_bayespe.claims.passages import Passages
from langchain_bayespe.errors import InputError
from langchain_bayespe.guards.passages import best_verdicts
from langchain_bayespe.guards.rag.turn import Turn
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.steps import drive, in_order
from langchain_bayespe.task.task import Task

Verdicts = tuple[Any, tuple[str, bool] | None]
"""Whether the documents answer a question, and perhaps an answer with whether they support it."""


def verdicts_to_fit(answerable: Iterable[Any], answers: Iterable[Any] | None, questions: int) -> list[Verdicts]:
    first, second = as_list(answerable), [None] * questions if answers is None else as_list(answers)
    for name, given in (("labels", first), ("answers", second)):
        if len(given) != questions:
            raise InputError(f"There are {questions} questions but {len(given)} {name}. Give one for each question.")
    for row, pair in enumerate(second):
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(f"Answer {row} is {pair!r:.80}. Give (the answer, whether it is supported), or None.")
    return list(zip(first, second, strict=True))


def fit_checks(checks: Sequence[Any], turns: list[Turn], verdicts: list[Verdicts], groups: list[str]) -> list[Any]:
    """Fitted copies. The second stays as it is if there are no answers."""
    first, second = [], []
    for turn, (answerable, pair), group in zip(turns, verdicts, groups, strict=True):
        if turn.passages:
            first.append((turn.passages, {"question": turn.query}, answerable, group))
            second += [(turn.passages, {"question": turn.query, "answer": pair[0]}, pair[1], group)] if pair else []
    supported = _fitted(checks[1], second) if any(pair for _, pair in verdicts) else checks[1]._copy()
    return [_fitted(checks[0], first), supported]


def _fitted(check: Any, rows: Sequence[tuple[Any, dict[str, str], Any, str]]) -> Any:
    if not rows:
        raise InputError("No question has both documents and a label to fit on.")
    passages, fields, labels, groups = map(list, zip(*rows, strict=True))
    if isinstance(check, ClaimCheck):
        cases = [{"context": own, **asked} for own, asked in zip(passages, fields, strict=True)]
        return check.fitted_copy(replace(check.parse_rows(cases, labels), groups=groups))
    # A classifier is fitted on the part of each context that it would be served.
    failures: dict[int, Any] = {}
    jobs, ungated = dict(enumerate(zip(passages, fields, strict=True))), check.model_copy().drop_certificate()
    best = in_order(drive(best_verdicts(ungated, jobs, [{}] * len(rows), failures)) | failures)
    inputs = [
        {"context": Passages(verdict.passages).text, **asked} for verdict, asked in zip(best, fields, strict=True)
    ]
    return check.fitted_copy(replace(Task(check.task.labels).rows(inputs, labels), groups=groups))
