"""The base of what is saved, compared and hashed."""

import hashlib

from pydantic import BaseModel, ConfigDict, ValidationError


class Value(BaseModel):
    """Immutable plain data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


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
