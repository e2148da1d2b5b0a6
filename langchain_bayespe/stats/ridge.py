"""A member of the pool that learns from features, such as embeddings: a ridge regression on the labels."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.stacking import Belief
from langchain_bayespe.stats.stored import Array, Stored, require_shape

_PENALTY = 2.0
# Scores are scaled to unit spread, but faint ones are left faint: from few rows they are mostly noise.
_FAINT_SCORES = 0.4


class Features(NamedTuple):
    """What one member is fitted on."""

    rows: Floats
    """[rows, dimensions]."""

    labels: Floats | None = None
    """[labels, dimensions]: the features of each label's name."""

    prior: Belief = Belief(0.5, 1.0)
    """On the member's coefficient in the pool."""


class Ridge(Stored):
    """A linear map from a row's features, at unit length, to a score for each label. It keeps no fitting row."""

    dimensions: int
    matrix: Array
    """[dimensions, labels]."""
    bias: Array
    """[labels]."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        require_shape("matrix", self.matrix, self.dimensions, self.bias.size)
        return self


def fit_ridge(vectors: Floats, y: Indices, n_labels: int, label_vectors: Floats | None) -> tuple[Ridge, Floats]:
    """The member, and the scores [rows, labels] that each row gets when it is left out."""
    counts = np.bincount(y, minlength=n_labels)[y]
    # Every label weighs about the same: the label mix is accounted for once, in the pool.
    weights = (counts.mean() + 1) / (counts + 1)
    centre = np.average(vectors, axis=0, weights=weights)
    spread = _spread(vectors - centre)
    features = (vectors - centre) / spread
    targets = np.eye(n_labels)[y]
    targets -= np.average(targets, axis=0, weights=weights)
    if label_vectors is not None:
        # A name is one more row of its label. Names differ from inputs in style, so they are centred apart.
        names = label_vectors - label_vectors.mean(axis=0)
        features = np.vstack([features, names / _spread(names)])
        targets = np.vstack([targets, np.eye(n_labels) - 1 / n_labels])
        weights = np.concatenate([weights, np.ones(n_labels)])

    root = np.sqrt(weights)[:, None]
    solver = _ridge_solver(root * features) * root.T
    matrix = solver @ targets
    leverage = np.einsum("nd,dn->n", features, solver)[:, None]
    held_out = ((features @ matrix - leverage * targets) / (1 - leverage))[: len(y)]

    scale = np.hypot(held_out.std(), _FAINT_SCORES / np.sqrt(n_labels))
    matrix /= spread * scale
    return Ridge(dimensions=len(matrix), matrix=matrix, bias=-centre @ matrix), held_out / scale


def _spread(centred: Floats) -> float:
    """The typical length of a row. Some embedding models use only a narrow cone of directions."""
    return float(np.sqrt((centred**2).sum(axis=1).mean() + 1e-4))


def _ridge_solver(features: Floats) -> Floats:
    """The map [dimensions, rows] from targets to coefficients, through the smaller Gram matrix."""
    n_rows, width = features.shape
    if n_rows < width:
        return _ridge_solver(features.T).T
    return np.linalg.inv(features.T @ features + _PENALTY * np.eye(width)) @ features.T
