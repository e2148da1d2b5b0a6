"""How much one prompt depends on its examples (Ma et al., 2023, appendix A.4)."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from langchain_bayespe.classifier import BayesPEClassifier, Inputs
from langchain_bayespe.display import Result, Table, number, tag, wrap
from langchain_bayespe.ensemble.prompter import Examples
from langchain_bayespe.ensemble.selection import fairness_of
from langchain_bayespe.errors import InputError
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.variants import Example
from langchain_bayespe.running import loop
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.values import Value

Varied = Literal["number", "order", "choice"]

_SINGLE_EXAMPLES = 8


class ExampleTrial(Value):
    """The prompt with one list of examples."""

    varies: Varied

    examples: Sequence[int]
    """Their rows, in the order shown."""

    accuracy: float

    fairness: float | None
    """The entropy of its answers to content-free inputs; `None` if the examples overflow the model's context."""


class Stability(Result):
    """One raw prompt's accuracy under different examples. Made by `stability`."""

    trials: Sequence[ExampleTrial]

    spread: dict[Varied, float]
    """The highest accuracy minus the lowest, for each thing varied."""

    def __str__(self) -> str:
        return f"{wrap(self._summary())}\n\n{self._table().text()}"

    def _repr_html_(self) -> str:
        return str(tag("div", tag("p", self._summary()), self._table().html()))

    def _summary(self) -> str:
        points = {varied: f"{100 * spread:.0f}" for varied, spread in self.spread.items()}
        return (
            f"Accuracy moves by {points['number']} points with the number of examples, {points['order']} with their "
            f"order and {points['choice']} with the choice of a single one."
        )

    def _table(self) -> Table:
        rows = [
            [each.varies, " ".join(map(str, each.examples)) or "none", number(each.accuracy), number(each.fairness)]
            for each in self.trials
        ]
        return Table(["Varies", "Example rows", "Accuracy", "Fairness"], rows)


def stability(
    classifier: BayesPEClassifier,
    example_inputs: Inputs,
    example_labels: Iterable[Any],
    test_inputs: Inputs,
    test_labels: Iterable[Any],
    *,
    k: int = 4,
    seed: int = 0,
) -> Stability:
    """Try the classifier's first prompt, uncalibrated, with different examples in place of its own.

    It tries 0 to `k` random examples, each circular shift of those `k`, and up to 8 examples alone:
    at most `2 * k + 7` calls a test row. No test row serves as an example.

    Example:
        ```python
        print(stability(triage, texts, labels, other_texts[:100], other_labels[:100], k=4))
        ```

    Args:
        classifier: Gives the model and the prompt.
        example_inputs: The rows to draw examples from.
        example_labels: Their labels.
        test_inputs: The rows to test on.
        test_labels: Their labels.
        k: The most examples in a prompt.
        seed: Decides which examples are drawn.

    Returns:
        Each trial's accuracy and fairness, which print as a table.

    Raises:
        InputError: A row is invalid, there are no test rows, or fewer than `k` examples differ from them.
    """
    check_whole("k", k)
    ensemble = classifier.ensemble
    offered = ensemble.task.rows(example_inputs, as_list(example_labels))
    test = replace(ensemble.task, fields=offered.fields).rows(test_inputs, as_list(test_labels))
    plan = _plan(_draw(offered, test, k, seed), k)

    distinct = list(dict.fromkeys(rows for _, rows in plan))
    pool = tuple(Example(text=text, label=label) for text, label in zip(offered.texts, offered.targets, strict=True))
    shown = Demonstrations(strategy="random", k=k, pool=pool, chosen=tuple(distinct))
    prompter = loop.run(ensemble.prompter())
    variant = prompter.variants[0]
    prompter = replace(prompter, variants=[variant] * len(distinct), examples=Examples(shown))
    answers = loop.run(prompter.record(test.texts)).scores.argmax(axis=2)
    accuracy = dict(zip(distinct, (test.y == answers.T).mean(axis=1), strict=True))
    fairness = loop.run(fairness_of(prompter, variant, [[pool[row] for row in rows] for _, rows in plan]))

    trials = [
        ExampleTrial(varies=varied, examples=rows, accuracy=accuracy[rows], fairness=fair if fair > -math.inf else None)
        for (varied, rows), fair in zip(plan, fairness, strict=True)
    ]
    spread = {varied: np.ptp([each.accuracy for each in trials if each.varies == varied]) for varied, _ in plan}
    return Stability(trials=trials, spread=spread)


def _draw(offered: Rows, test: Rows, k: int, seed: int) -> tuple[int, ...]:
    """The rows that can serve as examples, in random order."""
    if not test.texts:
        raise InputError("There are no test rows. Pass a hundred or so, other than the examples.")
    tested = set(test.ids)
    usable = list({key: row for row, key in enumerate(offered.ids) if key not in tested}.values())
    if len(usable) < k:
        raise InputError(
            f"k={k} needs {k} different examples that are not among the test rows; got {len(usable)}. "
            "Lower k, or add examples."
        )
    return tuple(random.Random(seed).sample(usable, len(usable)))


def _plan(drawn: tuple[int, ...], k: int) -> list[tuple[Varied, tuple[int, ...]]]:
    choices: dict[Varied, list[tuple[int, ...]]] = {
        "number": [drawn[:count] for count in range(k + 1)],
        "order": [drawn[shift:k] + drawn[:shift] for shift in range(k)],
        "choice": [(row,) for row in drawn[:_SINGLE_EXAMPLES]],
    }
    return [(varied, rows) for varied, lists in choices.items() for rows in lists]
