"""Telling the user what was guessed."""

import logging
from collections.abc import Sequence

LOGGER = logging.getLogger("langchain_bayespe.tables")
note = LOGGER.info


def some(items: Sequence[object], limit: int = 12) -> str:
    """The first few items, for a message."""
    listed = ", ".join(f"{item!r:.60}" for item in items[:limit])
    return listed if len(items) <= limit else f"{listed} and {len(items) - limit:,} more"
