"""The base of fitted state: frozen, and plain JSON data."""

from pydantic import BaseModel, ConfigDict

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]


class Stored(BaseModel):
    """A frozen value that survives a JSON round trip bit for bit."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def require_shape(name: str, value: Vector | Matrix, *shape: int) -> None:
    """Refuse a vector or a matrix of another shape, for use in validators."""
    rows_fit = all(len(row) == shape[-1] for row in value if isinstance(row, tuple))
    if len(value) != shape[0] or not rows_fit:
        raise ValueError(f"{name} must have the shape {shape}")
