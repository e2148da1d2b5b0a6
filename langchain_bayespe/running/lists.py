"""What callers pass as many inputs."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage

from langchain_bayespe.errors import InputError

T = TypeVar("T")


def as_list(items: Iterable[T]) -> list[T]:
    """Rows from any sequence, refusing one input that would be taken apart."""
    if hasattr(items, "to_dicts"):  # polars
        return list(items.to_dicts())
    if hasattr(items, "to_pylist"):  # Arrow
        return list(items.to_pylist())
    if hasattr(items, "columns") and hasattr(items, "to_dict"):
        return list(items.to_dict("records"))
    if isinstance(items, str | Mapping | Document | BaseMessage) or not isinstance(items, Iterable):
        raise InputError(f"Expected a list with one item a row; got one {type(items).__name__}.")
    return list(items)
