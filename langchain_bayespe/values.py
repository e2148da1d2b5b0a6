"""The base of what is saved, compared and hashed."""

import hashlib
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

T = TypeVar("T")


class Value(BaseModel):
    """Immutable plain data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _refuse_change(self: object, *_: object, **__: object) -> NoReturn:
    raise TypeError("A setting can't be changed in place. Assign a new value to it instead.")


class FrozenList(list[T]):
    """A list that refuses changes. `+=` gives a new one."""

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_change
    __setitem__ = __delitem__ = __imul__ = _refuse_change

    def __iadd__(self, more: Iterable[T]) -> "FrozenList[T]":  # type: ignore[override, misc]
        return FrozenList([*self, *more])

    def __reduce__(self) -> tuple[type, tuple[list[T]]]:
        return FrozenList, (list(self),)


class FrozenDict(dict[Any, T]):
    """A dict that refuses changes."""

    update = setdefault = pop = popitem = clear = __setitem__ = __delitem__ = _refuse_change

    def __ior__(self, more: Any) -> "FrozenDict[T]":  # type: ignore[override, misc]
        return FrozenDict(self | dict(more))

    def __reduce__(self) -> tuple[type, tuple[dict[Any, T]]]:
        return FrozenDict, (dict(self),)


def digest(*parts: object) -> str:
    """A short name for plain data that is the same in every process."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()


def explain(error: ValidationError) -> str:
    """A validation error's first complaint, in one line."""
    first = error.errors()[0]
    if cause := first.get("ctx", {}).get("error"):
        return str(cause)
    got = f" (got {first['input']!r:.60})" if isinstance(first["input"], int | float) else ""
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}{got}"
