"""Run a saved classifier over a Ray Dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray.data

from langchain_bayespe import BayesPEClassifier, InputError

RESULT = pa.schema(
    {"predicted": pa.string(), "confidence": pa.float64(), "abstain_reason": pa.string(), "error": pa.string()}
)


class Classify:
    """One for each actor, so that the model is loaded or contacted once."""

    def __init__(
        self, path: Path, columns: list[str], make_model: Callable[[], Any], make_embeddings: Callable[[], Any]
    ):
        self._classifier = BayesPEClassifier.load(path, model=make_model(), embeddings=make_embeddings())
        self._columns = columns

    def __call__(self, batch: pa.Table) -> pa.Table:
        results = self._classifier.batch(batch.select(self._columns).to_pylist(), return_exceptions=True)
        added = pa.Table.from_pylist([*map(_cells, results)], RESULT)
        return pa.table([*batch.columns, *added.columns], names=[*batch.column_names, *added.column_names])


def _cells(result: Any) -> dict[str, Any]:
    if isinstance(result, InputError):
        return {"error": str(result)}
    if isinstance(result, Exception):
        raise result  # An outage fails the job rather than filling it with errors.
    return {**result, "predicted": None if result["label"] is None else str(result["label"])}


def classify(
    dataset: ray.data.Dataset,
    path: Path,
    make_model: Callable[[], Any],
    *,
    make_embeddings: Callable[[], Any] = lambda: None,
    columns: tuple[str, ...] = ("text",),
    workers: int = 2,
    batch_size: int = 512,
    **resources: Any,
) -> ray.data.Dataset:
    """The dataset with the columns of `RESULT` added. Ray redoes the batches of a worker that dies."""
    return dataset.map_batches(
        Classify,
        fn_constructor_args=(Path(path).resolve(), list(columns), make_model, make_embeddings),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_format="pyarrow",
        batch_size=batch_size,
        **resources,
    )
