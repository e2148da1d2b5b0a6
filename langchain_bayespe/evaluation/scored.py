"""The one pass of model calls behind an evaluation. All that follows works on these arrays."""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from langchain_bayespe.certification import Evidence
from langchain_bayespe.ensemble import Ensemble
from langchain_bayespe.prediction import READABLE_MASS
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.stats import Policy
from langchain_bayespe.stats.arrays import Flags, Floats, Indices
from langchain_bayespe.stats.bias import content_free_bias


class Answers(NamedTuple):
    """What one method makes of some rows."""

    probabilities: Floats
    calls: Indices
    readable: Flags

    def evidence(self, y: Indices) -> Evidence:
        answered = np.where(self.readable, self.probabilities.argmax(axis=1), -1)
        return Evidence(self.probabilities.max(axis=1), answered == y, answered)

    def take(self, rows: Indices) -> "Answers":
        return Answers(self.probabilities[rows], self.calls[rows], self.readable[rows])


@dataclass(frozen=True)
class Scored:
    """Labelled rows, and all that the models said about them."""

    y: Indices
    scores: Floats
    """[rows, prompts, labels]."""
    calls: Indices
    """[rows, prompts]."""
    readable: Flags
    """[rows, prompts]."""
    content_free_bias: Floats | None
    """[prompts, labels], under contextual calibration."""
    embeddings: Floats | None = None
    label_embeddings: Floats | None = None

    @classmethod
    async def ask(cls, ensemble: Ensemble, rows: Rows) -> Self:
        asker = await ensemble.asker()
        readings = await asker.readable(rows.texts)
        contextual = ensemble.setup.contextual_calibration
        return cls(
            y=np.array(rows.y),
            scores=np.array([[reading.scores for reading in row] for row in readings]),
            calls=np.array([[reading.calls for reading in row] for row in readings]),
            readable=np.array([[reading.mass >= READABLE_MASS for reading in row] for row in readings]),
            content_free_bias=content_free_bias(await asker.content_free_scores()) if contextual else None,
            **await ensemble.embed_rows(rows.texts),
        )

    def serve(self, policy: Policy, rows: Indices, bias: Floats | None, embeddings: Floats | None) -> Answers:
        """What a classifier with this policy would answer to these rows, and at what cost."""
        scores = self.scores[rows] if bias is None else self.scores[rows] - bias
        probabilities, prompts_asked = policy.replay(scores, None if embeddings is None else embeddings[rows])
        order = list(chain(*policy.rounds))
        asked = np.zeros(scores.shape[:2], dtype=bool)
        asked[:, order] = np.arange(len(order)) < prompts_asked[:, None]
        readable = (self.readable[rows] & asked).any(axis=1) | (prompts_asked == 0)
        probabilities[~readable] = 1 / probabilities.shape[1]
        return Answers(probabilities, (self.calls[rows] * asked).sum(axis=1), readable)

    def from_first_prompt(self, probabilities: Floats, rows: Indices) -> Answers:
        """Probabilities for these rows that took the first prompt alone."""
        return Answers(probabilities, self.calls[rows, 0], self.readable[rows, 0])
