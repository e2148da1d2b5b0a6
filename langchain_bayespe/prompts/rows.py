"""Labelled rows, checked before any model sees them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from langchain_bayespe.errors import BayesPEError, InputError
from langchain_bayespe.prompts.inputs import as_list, field_names, fingerprint, to_texts
from langchain_bayespe.prompts.labels import Label, label_indices


@dataclass(frozen=True)
class Rows:
    """Inputs as text, with the index of each one's label."""

    texts: list[str]
    y: list[int]

    fields: tuple[str, ...] | None
    """The inputs' named fields: empty for plain texts, and `None` if there are no rows."""

    @classmethod
    def parse(
        cls,
        inputs: Iterable[Any],
        answers: Iterable[Any],
        labels: Sequence[Label],
        fields: tuple[str, ...] | None = None,
    ) -> Self:
        """Without `fields`, the first row sets them."""
        inputs, answers = as_list(inputs), as_list(answers)
        if len(inputs) != len(answers):
            raise InputError(f"There are {len(inputs)} inputs but {len(answers)} labels. Give one label an input.")
        if fields is None and inputs:
            fields = field_names(inputs[0])
        return cls(to_texts(inputs, fields), label_indices(labels, answers), fields)

    @cached_property
    def fingerprints(self) -> list[str]:
        return [fingerprint(text) for text in self.texts]

    def take(self, rows: Iterable[int]) -> Self:
        """Only these rows."""
        rows = list(rows)
        return type(self)([self.texts[row] for row in rows], [self.y[row] for row in rows], self.fields)


@contextmanager
def naming_rows(texts: Iterable[str], name: Callable[[int], str] = "Row {}".format) -> Iterator[None]:
    """Have an error about one of these texts say which row it is. The outermost use decides."""
    try:
        yield
    except BayesPEError as error:
        if error.fingerprint:
            error.place = next(
                (name(row) for row, text in enumerate(texts) if fingerprint(text) == error.fingerprint), ""
            )
        raise
