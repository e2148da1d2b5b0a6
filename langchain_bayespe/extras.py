"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from langchain_bayespe.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Name the extra to install when an import inside the block fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. Install langchain-bayespe with its {extra!r} extra, "
            f'for example `pip install ".[{extra}]"` in a clone.'
        ) from error
