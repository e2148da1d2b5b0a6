"""Labels: the values that users give, and the words that the model reads and writes."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
from pydantic import StrictBool, StrictInt, StrictStr

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.values import Value

LabelValue = StrictBool | StrictInt | StrictStr

MAX_LABELS = 1000


class Label(Value):
    """One possible answer."""

    value: LabelValue
    """What a prediction holds."""

    words: str
    """What the model reads and writes."""

    description: str = ""


def plain(label: Any) -> Any:
    """An enum member or a numpy scalar as the plain Python value that stands for it."""
    if isinstance(label, Enum):
        return label.value if isinstance(label.value, str | int) else label.name
    return label.item() if isinstance(label, np.generic) else label


def words_for(label: Any) -> str:
    """How a label is written for the model."""
    if isinstance(label, Enum) and not isinstance(label.value, str):
        label = label.name.lower()
    label = plain(label)
    if isinstance(label, bool):
        return "yes" if label else "no"
    return " ".join(str(label).replace("_", " ").split())


def spelling_key(text: str) -> str:
    """What all spellings of a text have in common."""
    return "".join(text.replace("_", "").split()).casefold()


def parse_labels(given: Any) -> tuple[Label, ...]:
    """Labels from a sequence, an enum, or a mapping to descriptions."""
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise ConfigurationError(f"labels must be a list, an enum or {{label: description}}; got {given!r}.")
    described = given.items() if isinstance(given, Mapping) else ((label, "") for label in given)
    labels: dict[str, Label] = {}
    for item, description in described:
        label = item if isinstance(item, Label) else parse_label(item, description)
        twin = labels.setdefault(spelling_key(label.words), label)
        if twin is not label:
            raise ConfigurationError(
                f"The labels {twin.value!r} and {label.value!r} read the same to a model. Keep one, or rename one."
            )
    if not 2 <= len(labels) <= MAX_LABELS:
        raise ConfigurationError(f"A classifier takes 2 to {MAX_LABELS} labels; got {len(labels)}.")
    if len({label.value for label in labels.values()}) < len(labels):
        raise ConfigurationError("Python takes True for 1 and False for 0. Use booleans or integers as labels.")
    return tuple(labels.values())


def parse_label(given: Any, description: str | None) -> Label:
    if not isinstance(plain(given), str | int) or not words_for(given):
        raise ConfigurationError(
            f"A label must be a non-empty string, an integer, a boolean or an enum member; got {given!r}."
        )
    return Label(value=plain(given), words=words_for(given), description=description or "")


def as_given(labels: Sequence[Label], class_prior: Sequence[float] | None) -> dict[str, Any]:
    """Saved labels and their prior as the arguments that a user would write."""
    values = [label.value for label in labels]
    described = {label.value: label.description for label in labels}
    given = described if any(described.values()) else values
    return {
        # The words of a numbered enum's members are their names, which the values don't bring back.
        "labels": given if parse_labels(given) == tuple(labels) else labels,
        "class_prior": class_prior and dict(zip(values, class_prior, strict=True)),
    }


def relabel(
    labels: Sequence[Label], renamed: Mapping[Any, Any], added: Mapping[Any, str]
) -> tuple[tuple[Label, ...], list[int]]:
    """The labels with some renamed, which may merge them, and some added; and where each old one now stands."""
    now: dict[Any, Label] = {}
    for label in labels:
        value = renamed.get(label.value, label.value)
        own = label if value == label.value else parse_label(value, label.description)
        descriptions = dict.fromkeys(filter(None, (now.get(value, own).description, own.description)))
        now[value] = own.model_copy(update={"description": "; ".join(descriptions)})
    places = [list(now).index(renamed.get(label.value, label.value)) for label in labels]
    new = (parse_label(value, description) for value, description in added.items() if value not in now)
    return parse_labels([*now.values(), *new]), places


def start_alike(words: Sequence[str]) -> bool:
    """Whether two labels are likely to share their first token."""
    for first, second in pairwise(sorted(text.casefold() for text in words)):
        shared = "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
        if shared == first or len(shared) >= 3 or re.search(r"[^a-z]", shared):
            return True
    return False


def codes(words: Sequence[str]) -> list[str]:
    """Stand-ins that are no label themselves: letters, or numbers of equal length so that none starts another."""
    taken = {each.upper() for each in words}
    kinds = (string.ascii_uppercase, *(map(str, range(first, 10 * first)) for first in (10, 100, 1000)))
    unused = ([code for code in kind if code not in taken] for kind in kinds)
    return next(each for each in unused if len(each) >= len(words))[: len(words)]
