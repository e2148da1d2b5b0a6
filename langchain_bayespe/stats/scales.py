"""Labels that are the steps of a scale."""

import numpy as np

from langchain_bayespe.stats.arrays import Floats

# How much is kept of a bend in the scores along the scale, of two bends this much squared, and so on.
_DECAY = 0.3


def scale_smoother(n_labels: int) -> Floats:
    """[labels, labels]: keeps the level and the trend of scores along the scale, and damps what wiggles."""
    waves = np.cos(np.pi * np.arange(n_labels) * (np.arange(n_labels)[:, None] + 0.5) / n_labels)
    waves /= np.linalg.norm(waves, axis=0)
    smoother: Floats = (waves * _DECAY ** np.maximum(np.arange(n_labels) - 1, 0)) @ waves.T
    return smoother
