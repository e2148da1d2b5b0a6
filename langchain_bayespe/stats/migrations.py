"""Fitted state as earlier releases wrote it."""

from typing import Any


def with_named_members(pool: Any) -> Any:
    """A calibrated pool of format 1 has one slot for embeddings, which is there even without them."""
    if not (isinstance(pool, dict) and "embedding_member" in pool):
        return pool
    pool = dict(pool)
    try:
        if member := pool.pop("embedding_member"):
            return pool | {"members": {"embeddings": member}}
        blends = [
            blend | {"parameters": [each for slot, each in enumerate(blend["parameters"]) if slot != blend["size"] + 1]}
            for blend in pool["blends"]
        ]
    except (LookupError, TypeError):
        raise ValueError("the pool lacks some of its parts") from None
    return pool | {"members": {}, "blends": blends}
