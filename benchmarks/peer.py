"""Peer libraries, each of which has to be installed apart: anyjev and SetFit."""

import tempfile

import numpy as np

from benchmarks.tasks import EMBEDDER, SMALL, Task


class Anyjev:
    def __init__(self, dtype: str) -> None:
        from anyjev.backends.hf import HFBackend

        self._backend = HFBackend(SMALL, device="cpu", dtype=dtype)

    def predict_proba(self, task: Task, inputs: list, **options) -> np.ndarray:
        from anyjev import Decider, Question

        question = Question.choice(task.instruction, task.labels, name="label")
        decisions = Decider(self._backend, **options).decide_batch(inputs, question)
        return np.array([[decision.distribution[label] for label in task.labels] for decision in decisions])


def fit_setfit(task: Task, rows, *, training: dict | None = None, **options):
    """SetFit on all-MiniLM-L6-v2, by default with its own settings."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(EMBEDDER, **options)
    data = Dataset.from_dict({"text": [task.inputs[row] for row in rows], "label": task.y[rows].tolist()})
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(folder, save_strategy="no", show_progress_bar=False, **training or {})
        Trainer(model, settings, train_dataset=data).train()
    return model
