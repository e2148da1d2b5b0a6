"""anyjev, the peer library: `pip install anyjev`."""

import numpy as np
from anyjev import Decider, Question
from anyjev.backends.hf import HFBackend

from benchmarks.tasks import SMALL, Task


class Anyjev:
    def __init__(self, dtype: str) -> None:
        self._backend = HFBackend(SMALL, device="cpu", dtype=dtype)

    def predict_proba(self, task: Task, inputs: list, **options) -> np.ndarray:
        question = Question.choice(task.instruction, task.labels, name="label")
        decisions = Decider(self._backend, **options).decide_batch(inputs, question)
        return np.array([[decision.distribution[label] for label in task.labels] for decision in decisions])
