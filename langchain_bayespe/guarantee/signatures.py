"""Noticing that an object of the user's has changed: a selector, a retriever or an answer chain.

Nothing names such an object, so it is known by its visible settings and by what it does with a few fixed probes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from types import CodeType
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda
from pydantic import BaseModel

from langchain_bayespe.running.streams import ambient
from langchain_bayespe.values import Value, digest

Probe = tuple[str, ...] | None
"""Hashes of what came back; `None` if it failed, or differed from one time to the next."""

_SETTINGS = {
    *("template", "model", "model_name", "model_id", "deployment_name", "temperature"),
    *("content", "kwargs", "partial_variables"),
    *("search_type", "search_kwargs", "k", "top_n"),
}
_MAX_DEPTH = 12
_MAX_BRANCHES = 50


class Signature(Value):
    """Hashes by which an object is recognised."""

    settings: str
    code: str
    probes: tuple[Probe, ...]

    def matches(self, now: "Signature") -> bool:
        """An index may gain documents, and code may be rewritten, as long as the probes mostly come out the same."""
        pairs = [
            (set(old), set(new)) for old, new in zip(self.probes, now.probes, strict=False) if old and new is not None
        ]
        behaves_alike = all(len(old & new) >= max(len(old), len(new)) / 2 for old, new in pairs)
        # One reply to everything, such as "I don't know", says nothing about what real questions get.
        telling = len({frozenset(old) for old, _ in pairs}) > 1
        return self.settings == now.settings and behaves_alike and (telling or self.code == now.code)


def probe(ask: Callable[[], Iterable[object]], times: int = 1) -> Probe:
    """What `ask` gives, if it gives the same so many times."""
    try:
        with ambient(None):
            results = (tuple(digest(item)[:8] for item in ask()) for _ in range(times))
            first = next(results)
            return first if all(result == first for result in results) else None
    except Exception:  # The user's code need not cope with a probe.
        return None


def describe(runnable: Runnable[Any, Any]) -> Signature:
    """A runnable's templates, models and search settings, and the code of its functions. It has no probes yet."""
    parts = list(_parts(runnable, _MAX_DEPTH))
    settings, code = (digest(*(value for kind, value in parts if kind == wanted)) for wanted in ("setting", "code"))
    return Signature(settings=settings, code=code, probes=())


def _parts(value: Any, depth: int) -> Iterator[tuple[str, object]]:
    inner: Iterable[Any] = ()
    if isinstance(value, RunnableLambda):
        yield "code", _code(function := getattr(value, "func", None) or value.afunc)
        inner = [getattr(function, "__self__", None)]
    elif isinstance(value, Runnable) and isinstance(version := getattr(value, "version", None), str):
        yield "setting", version  # One of our own, such as a relevance filter's check.
    elif isinstance(value, BaseModel):
        yield from [("code", type(value).__name__)] * isinstance(value, Runnable)
        fields = {name: getattr(value, name, None) for name in sorted(type(value).model_fields)}
        settings = {name: _plain_part(each) for name, each in fields.items() if name in _SETTINGS}
        yield from (("setting", each) for each in settings.items() if each[1] not in (None, {}))
        inner = fields.values()
    elif isinstance(value, Mapping | list | tuple):
        inner = value.values() if isinstance(value, Mapping) else value
        inner = islice(inner, _MAX_BRANCHES)  # A retriever may hold all its documents in a list.
    elif isinstance(value, Runnable):
        yield "code", type(value).__name__
    for each in inner if depth else ():
        yield from _parts(each, depth - 1)


def _plain_part(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: each for name, each in sorted(value.items()) if _is_plain(each)}
    return value if _is_plain(value) else None


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    return isinstance(value, str | int | float)


def _code(function: Any) -> list[str]:
    """The names and constants in a function. Unlike its bytecode, they outlast a new version of Python."""
    if isinstance(function, partial):
        return [*_code(function.func), *map(repr, filter(_is_plain, (*function.args, *function.keywords.values())))]
    if not isinstance(code := getattr(function, "__code__", None), CodeType):
        return [getattr(function, "__name__", type(function).__name__)]
    # Whole numbers that it closes over are left out, since they may be counters.
    captured = [*(cell.cell_contents for cell in function.__closure__ or ()), *(function.__defaults__ or ())]
    return sorted({*_words(code), *(repr(each) for each in captured if isinstance(each, str | float | bool))})


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _words(constant) if isinstance(constant, CodeType) else [repr(constant)] * _is_plain(constant)
