"""The solved examples that prompts show."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import BaseExampleSelector
from pydantic import model_validator

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prompts.variants import Example
from langchain_bayespe.task.inputs import to_text
from langchain_bayespe.task.task import Task
from langchain_bayespe.values import Value, digest


class Demonstrations(Value):
    """Which examples each prompt shows."""

    strategy: str
    k: int

    fields: tuple[str, ...] | None = None
    """The named fields of the examples' inputs."""

    pool: tuple[Example, ...] = ()
    """Every row that the strategy looked at. None of them can serve to certify."""

    chosen: tuple[tuple[int, ...], ...] = ()
    """Each prompt's examples, as places in the pool. Empty when they are picked for each input."""

    signature: str = ""
    """Recognises the selector that picks them for each input, by what it picks for the labels' words."""

    @model_validator(mode="after")
    def _chosen_from_the_pool(self) -> Self:
        if any(not 0 <= place < len(self.pool) for places in self.chosen for place in places):
            raise ValueError("An example is missing from the pool.")
        return self

    def signed(self, selector: BaseExampleSelector, task: Task) -> Self:
        """These demonstrations, with the selector's signature."""
        picks = (select(selector, label.words, Task(task.labels, self.fields))[:1] for label in task.labels[:3])
        return self.model_copy(
            update={"signature": digest(*((each.text, each.label) for one in picks for each in one))}
        )

    def shown_by(self, prompt: int) -> list[Example]:
        """The examples that a prompt shows with every input."""
        return [self.pool[place] for place in self.chosen[prompt % len(self.chosen)]] if self.chosen else []


class NearestExamples(BaseExampleSelector):
    """Ranks a pool of examples by their distance from the input, nearest first."""

    def __init__(self, demonstrations: Demonstrations, task: Task, embeddings: Embeddings) -> None:
        self.embeddings = embeddings
        self._examples = [{"input": each.text, "label": task.values[each.label]} for each in demonstrations.pool]
        self._vectors = np.array(embeddings.embed_documents([each.text for each in demonstrations.pool]))
        self._count = demonstrations.k + 1  # One spare, for when the input is itself in the pool.

    def add_example(self, example: dict[str, str]) -> None:
        raise ConfigurationError("The pool is fixed. Call with_demonstrations again with more rows.")

    def select_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        vector = self.embeddings.embed_documents([input_variables["input"]])[0]
        distances = np.linalg.norm(self._vectors - vector, axis=1)
        return [self._examples[place] for place in np.argsort(distances, kind="stable")[: self._count]]


def restore_selector(
    demonstrations: Demonstrations | None,
    signature: str,
    task: Task,
    embeddings: Embeddings | None,
    selector: BaseExampleSelector | None,
) -> BaseExampleSelector | None:
    """The live object that saved demonstrations pick their examples with, if it is the same as before."""
    if demonstrations is None or demonstrations.chosen:
        return None
    if demonstrations.strategy == "similar":
        selector = NearestExamples(demonstrations, task, embeddings) if embeddings else None
    if selector is None or demonstrations.signed(selector, task).signature != signature:
        argument = "embeddings" if demonstrations.strategy == "similar" else "selector"
        raise ConfigurationError(f"Its examples are picked for each input. Pass the same {argument}= as before.")
    return selector


def select(selector: BaseExampleSelector, text: str, task: Task) -> list[Example]:
    """A selector's examples for an input. Each is a dict with a `label` (or `output`) beside its input."""
    examples = []
    for selected in selector.select_examples({"input": text}):
        rest = dict(selected)
        key = "label" if "label" in rest else "output"
        if key not in rest:
            raise ConfigurationError(f"The selector's examples need a 'label' key; one has only {list(rest)}.")
        label = task.index(rest.pop(key), "An example of the selector")
        shown = to_text(rest["input"]) if "input" in rest else to_text(rest, task.fields)
        examples.append(Example(text=shown, label=label))
    return examples


def visible_examples(selector: BaseExampleSelector) -> list[Any]:
    """All of a selector's examples, where it keeps them in a list or in LangChain's in-memory vector store."""
    if isinstance(selector, NearestExamples):  # Its pool is fixed, and is saved.
        return []
    stored = getattr(getattr(selector, "vectorstore", None), "store", None)
    lists: list[Sequence[Any]] = (
        [[each.get("metadata") for each in stored.values()]] if isinstance(stored, dict) else []
    )
    lists += [value for value in vars(selector).values() if isinstance(value, list | tuple)]
    return [each for found in lists for each in found if isinstance(each, dict) and {"label", "output"} & each.keys()]
