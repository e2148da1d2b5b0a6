"""The base of fitted state: frozen, and plain JSON data when dumped."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, SerializationInfo

from langchain_bayespe.stats.arrays import Floats

KEEP_ARRAYS = {"arrays": "kept"}
"""The context under which `model_dump` leaves arrays as they are, since large ones take long to list."""


def _frozen_array(value: Any) -> Floats:
    try:
        # One memory order, so that a loaded copy sums in the same order and predicts the same bits.
        array = np.array(value, dtype=np.float64, order="C")
    except TypeError:
        raise ValueError("must be an array of numbers") from None
    if not np.isfinite(array).all():
        raise ValueError("must hold finite numbers")
    array.flags.writeable = False
    return array


def _dump_array(array: Floats, info: SerializationInfo) -> Any:
    return array if info.context == KEEP_ARRAYS else array.tolist()


Array = Annotated[
    Floats,
    PlainValidator(_frozen_array, json_schema_input_type=list[Any]),
    PlainSerializer(_dump_array),
]


class Stored(BaseModel):
    """A frozen value that survives a JSON round trip bit for bit."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


def require_shape(name: str, array: Floats, *shape: int) -> None:
    """Refuse an array of another shape, for use in validators."""
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, got {array.shape}")
