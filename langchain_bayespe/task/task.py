"""A question's possible answers, and the inputs that it is about."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_bayespe.errors import ConfigurationError, InputError, at_row
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.task.inputs import field_names, to_text, to_texts
from langchain_bayespe.task.labels import Label, parse_labels, plain, spelling_key
from langchain_bayespe.task.rows import Rows, parse_groups

NO_LABEL = -1
"""In place of a label's index: an abstention, or a truth that is none of the labels."""


@dataclass(frozen=True)
class Task:
    """Reads what users write: inputs, labels and labelled rows."""

    labels: tuple[Label, ...]

    fields: tuple[str, ...] | None = None
    """The named fields that inputs must have: empty for plain texts, and `None` while anything goes."""

    requires: tuple[str, ...] = ()
    """Named fields that no input may lack or leave blank."""

    ordered: bool = False
    """Whether the labels are the steps of a scale."""

    tolerance: int = 0
    """How many steps an answer may be off and still be right."""

    @cached_property
    def levels(self) -> list[int]:
        """What each step counts as: its own number where all are numbers, and otherwise its position."""
        return self.values if all(type(each) is int for each in self.values) else list(range(len(self.labels)))

    def text(self, input_: Any) -> str:
        """An input as it goes into a prompt."""
        return to_text(input_, self.fields, self.requires)

    @cached_property
    def values(self) -> list[Any]:
        """The labels as predictions hold them."""
        return [label.value for label in self.labels]

    @cached_property
    def _index_of(self) -> dict[Any, int]:
        known: dict[Any, int] = {}
        for index, label in enumerate(self.labels):
            known |= dict.fromkeys((spelling_key(label.words), spelling_key(str(label.value))), index)
        return known | {value: index for index, value in enumerate(self.values)}

    def index(self, label: Any, where: str, *, may_be_new: bool = False) -> int:
        """Where a label stands, whatever its case and spacing. `where` says who gave it, for the error."""
        label = plain(label)
        key = label if isinstance(label, str | int | float) and label in self._index_of else spelling_key(str(label))
        if label is not None and key in self._index_of:
            return self._index_of[key]
        if may_be_new and isinstance(label, str | int) and key:
            return NO_LABEL
        choices = ", ".join(map(repr, self.values[:20]))
        raise InputError(f"{where} has the label {label!r}, which is not one of: {choices}.")

    def index_at(self, label: Any, row: int, *, may_be_new: bool) -> int:
        """The same for a row's label, whose error then knows its row."""
        try:
            return self.index(label, "It", may_be_new=may_be_new)
        except InputError as error:
            raise at_row(error, row) from None

    def by_label(self, given: Mapping[Any, Any], what: str, optional: Iterable[int] = ()) -> list[Any]:
        """A mapping's values in the order of the labels. It must cover all but the optional ones, which get `None`."""
        named = {self.index(label, what): value for label, value in given.items()}
        values = dict.fromkeys(optional) | named
        if missing := [value for index, value in enumerate(self.values) if index not in values]:
            raise ConfigurationError(f"{what} has no entry for {missing}. Give one for every label.")
        if len(given) > len(named):
            raise ConfigurationError(f"{what} names a label twice: {list(given)}.")
        return [values[index] for index in range(len(values))]

    def label_order(self, prompt: int) -> list[int]:
        """How a prompt lists the labels. Each order is followed by its reverse, so that position bias cancels out."""
        order = list(range(len(self.labels)))
        if prompt >= 2 and not self.ordered:
            random.Random(prompt // 2).shuffle(order)
        return order[::-1] if prompt % 2 else order

    def rows(
        self,
        inputs: Iterable[Any],
        labels: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        *,
        new_labels: bool = False,
    ) -> Rows:
        """Check rows before any model sees them. With `new_labels`, a truth may be none of the labels."""
        inputs = as_list(inputs)
        truths = None if labels is None else as_list(labels)
        if truths is not None and len(truths) != len(inputs):
            raise InputError(f"There are {len(inputs)} inputs but {len(truths)} labels. Give one label an input.")
        fields = field_names(inputs[0]) if self.fields is None and inputs else self.fields
        texts = to_texts(inputs, fields, self.requires)
        targets = [self.index_at(truth, row, may_be_new=new_labels) for row, truth in enumerate(truths or ())]
        return Rows(
            originals=inputs,
            inputs=inputs,
            texts=texts,
            targets=targets or [NO_LABEL] * len(inputs),
            groups=parse_groups(groups, len(inputs)),
            origins=["random"] * len(inputs),
            positions=list(range(len(inputs))),
            fields=fields,
        )


RIGHT_OR_WRONG = Task(parse_labels([True, False]))
"""The task of whatever gives free text or a set of labels, and only ever says that its answer is right."""
