"""Whether a new version is better than the old one."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from langchain_bayespe.display import Result, Table, wrap
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.evaluation.breakdown import excerpt
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.stats.paired import sign_flip_p_value
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.values import Value

Outcome = Literal["right", "wrong", "abstained"]

_SHOWN_CHANGES = 10


class Change(Value):
    """A row that the two versions answer differently."""

    row: int
    """Its position among the inputs; from the command line, its row in the spreadsheet."""

    text: str
    old: Any
    """The answer; `None` for an abstention."""

    new: Any
    old_outcome: Outcome
    new_outcome: Outcome


class Comparison(Result):
    """Two versions on the same labelled rows. Made by `compare`.

    Example:
        ```python
        print(compare(triage, retrained, texts, labels).verdict)
        ```

    Attributes:
        verdict: Of the new version against the old.
        p_value: The chance of so large a difference, either way, were the two equally good.
        difference: The new version's mean score less the old one's.
        rows: How many were compared on.
        old: The share of rows with each outcome.
        new: The same for the new version.
        changes: The rows whose answers differ, each with its `row`, `text`, `old` and `new`. Those that got worse are
            first.
    """

    verdict: Literal["better", "worse", "unclear"]
    p_value: float
    difference: float
    rows: int

    old: dict[Outcome, float]
    new: dict[Outcome, float]

    changes: Sequence[Change]

    def __str__(self) -> str:
        finding = "not clearly better or worse" if self.verdict == "unclear" else self.verdict
        shares = [
            [name, *(f"{share:.1%}" for share in own.values())] for name, own in (("Old", self.old), ("New", self.new))
        ]
        changes = [
            f"  row {each.row}: {each.old} ({each.old_outcome}) -> {each.new} ({each.new_outcome}): {each.text!r:.60}"
            for each in self.changes[:_SHOWN_CHANGES]
        ]
        return "\n".join(
            [
                wrap(f"The new version is {finding} on these {self.rows} rows (p = {self.p_value:.2g})."),
                Table(["", *map(str.capitalize, self.old)], shares).text(),
                f"{len(self.changes)} answers changed{':' if changes else '.'}",
                *changes,
                *["  ..."] * (len(self.changes) > len(changes)),
            ]
        )


def compare(
    old: Certifiable[Any, Any],
    new: Certifiable[Any, Any],
    inputs: Iterable[Any],
    labels: Any,
    *,
    error_cost: float = 4,
    confidence_level: float = 0.95,
    groups: Iterable[Any] | None = None,
) -> Comparison:
    """Test whether a new version is better than the old one, each with its own threshold.

    A right answer scores 1, an abstention 0 and a wrong answer `-error_cost`. The test is paired: it looks only at the
    rows where the scores differ.

    Example:
        ```python
        result = compare(triage, retrained, texts, labels)
        if result.verdict == "worse":
            raise SystemExit(str(result))
        ```

    Args:
        old: A classifier, or anything else that can be certified.
        new: Another. Its labels may differ.
        inputs: Rows drawn at random from real traffic, that neither was fitted on.
        labels: Their true answers, as `certify` takes them.
        error_cost: How many right answers one wrong answer outweighs.
        confidence_level: Two versions that are equally good are called unclear at least this often.
        groups: Each row's thread or customer. Copies and groups count as one draw.

    Returns:
        The verdict, and the answers that changed.

    Raises:
        InputError: There are no rows, a row is invalid, or either version has learnt from some.
    """
    check_share("confidence_level", confidence_level)
    if not (isinstance(error_cost, int | float) and 0 <= error_cost < np.inf):
        raise ConfigurationError(f"error_cost must be a number, 0 or more; got {error_cost!r}.")
    inputs, labels, groups = (
        as_list(inputs),
        labels if callable(labels) else as_list(labels),
        None if groups is None else as_list(groups),
    )
    if not inputs:
        raise InputError("There are no rows to compare on. Pass a few hundred labelled rows from recent traffic.")
    rows = [each.parse_rows(inputs, labels, groups, new_labels=True) for each in (old, new)]
    if len({(each.task.tolerance, getattr(each, "errors", None)) for each in (old, new)}) > 1:
        raise ConfigurationError("The two count errors differently. Give both the same tolerance, or kind of errors.")
    unknown = sum(
        all(isinstance(each, int) and each < 0 for each in pair)
        for pair in zip(rows[0].targets, rows[1].targets, strict=True)
    )
    if unknown > len(inputs) / 2:
        raise InputError(f"{unknown} rows have a label that neither version has. Write them as in {new.task.values}.")
    for name, version, own in zip(("old", "new"), (old, new), rows, strict=True):
        version.gate  # noqa: B018 (it raises if a certificate has been lost)
        if seen := version.ledger.leakage(own).refused:
            raise InputError(
                f"The {name} version has learnt from {len(seen)} of these rows (the first are {seen[:5]}). Compare "
                f"on others."
            )
    (old_answers, before), (new_answers, after) = _outcomes(old, rows[0]), _outcomes(new, rows[1])
    scores: dict[Outcome, float] = {"right": 1, "wrong": -error_cost, "abstained": 0}
    gains = np.array([scores[now] - scores[then] for then, now in zip(before, after, strict=True)], dtype=np.float64)
    p_value = sign_flip_p_value(np.bincount(rows[0].relations.clusters, gains).astype(np.float64))
    changes = [
        Change(
            row=row,
            text=excerpt(rows[0].texts[row]),
            old=old_answers[row],
            new=new_answers[row],
            old_outcome=before[row],
            new_outcome=after[row],
        )
        for row in np.argsort(gains, kind="stable").tolist()
        if old_answers[row] != new_answers[row] or before[row] != after[row]
    ]
    return Comparison(
        verdict="unclear" if p_value > 1 - confidence_level else "better" if gains.sum() > 0 else "worse",
        p_value=p_value,
        difference=gains.mean(),
        rows=len(inputs),
        old={outcome: before.count(outcome) / len(inputs) for outcome in scores},
        new={outcome: after.count(outcome) / len(inputs) for outcome in scores},
        changes=changes,
    )


def _outcomes(version: Certifiable[Any, Any], rows: Rows) -> tuple[list[Any], list[Outcome]]:
    answers, y = version.answer_rows(rows)
    gate = version.passing_gate
    answers = answers.only_familiar() if gate.refuses_unfamiliar else answers
    accepted, correct = gate.accepts(answers.choice, answers.confidence), answers.correct(y)
    values = [version.task.values[each] for each in answers.choice] if answers.values is None else answers.values
    return (
        [
            (sorted(each, key=str) if isinstance(each, list) else each) if passes else None
            for each, passes in zip(values, accepted, strict=True)
        ],
        [
            "abstained" if not passes else "right" if right else "wrong"
            for passes, right in zip(accepted, correct, strict=True)
        ],
    )
