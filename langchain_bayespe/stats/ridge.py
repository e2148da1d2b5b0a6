"""A member of the pool that learns from features, such as embeddings: a ridge regression on the labels."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.features import Features, Vectors, compact, unit_length
from langchain_bayespe.stats.stored import Array, Stored, require_shape

# Scores are scaled to unit spread, but faint ones are left faint: from few rows they are mostly noise.
_FAINT_SCORES = 0.4
# Of the mean variance, what is added to each dimension's before standardising, so that rare ones don't take over.
_VARIANCE_FLOOR = 0.5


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

    def scores(self, vectors: Vectors) -> Floats:
        """[rows, labels]."""
        scores: Floats = unit_length(vectors) @ self.matrix + self.bias
        return scores

    def scaled(self, factors: Floats) -> "Ridge":
        """With each label's score times its factor. Labels past the last factor are left out."""
        kept = slice(len(factors))
        return Ridge(
            dimensions=self.dimensions, matrix=compact(factors * self.matrix[:, kept]), bias=factors * self.bias[kept]
        )


def fit_ridge(
    features: Features,
    targets: Floats,
    blocks: Sequence[Indices],
    *,
    smoother: Floats | None = None,
    balanced: bool = True,
) -> tuple[Ridge, Floats]:
    """The member, and the scores [rows, labels] that each row of the first block gets when it is left out.

    Each block is fitted alone and the fits are averaged (Zhang, Duchi and Wainwright, 2013), so time is linear in the
    rows. `targets` are each row's probabilities of the labels.
    """
    counts, n_labels = targets @ targets.sum(axis=0), targets.shape[1]
    # Every label weighs about the same: the label mix is accounted for once, in the pool.
    weights = (counts.mean() + 1) / (counts + 1) if balanced else np.ones(len(counts))
    targets = targets - np.average(targets, axis=0, weights=weights)
    first = unit_length(features.rows[blocks[0]])
    centre = np.average(first, axis=0, weights=weights[blocks[0]])
    variance = first.var(axis=0) + 1e-12
    scales = (1 + variance / variance.mean() / _VARIANCE_FLOOR) ** -0.5 if features.traits.standardised else 1.0
    scales = np.broadcast_to(scales / _spread((first - centre) * scales), centre.shape)

    # A name is one more row of its label. Names differ from inputs in style, so they are centred apart.
    names, name_targets = np.empty((0, len(centre))), np.empty((0, n_labels))
    if features.labels is not None:
        names = unit_length(features.labels)
        names = (names - names.mean(axis=0)) * scales / scales.mean()
        share = len(blocks) ** -0.5
        names, name_targets = share * names / _spread(names), share * (np.eye(n_labels) - 1 / n_labels)

    def solve(block: Indices) -> tuple[Floats, Floats]:
        root = np.sqrt(weights[block])[:, None]
        rows = np.vstack([root * (unit_length(features.rows[block]) - centre) * scales, names])
        wanted = np.vstack([root * targets[block], name_targets])
        wanted = wanted if smoother is None else wanted @ smoother
        matrix, leverage = _solve(rows, wanted, features.traits.penalty / len(blocks))
        return matrix, ((rows @ matrix - leverage * wanted) / (1 - leverage))[: len(block)] / root

    own, left_out = solve(blocks[0])
    others = sum((solve(block)[0] for block in blocks[1:]), np.zeros_like(own))
    held_out = (left_out + ((first - centre) * scales) @ others) / len(blocks)
    scale = np.hypot(held_out.std(), _FAINT_SCORES / np.sqrt(n_labels))
    matrix = compact((own + others) * scales[:, None] / (len(blocks) * scale))
    return Ridge(dimensions=len(matrix), matrix=matrix, bias=-centre @ matrix), held_out / scale


def _spread(centred: Floats) -> float:
    """The typical length of a row. Some embedding models use only a narrow cone of directions."""
    return float(np.sqrt((centred**2).sum(axis=1).mean() + 1e-4))


def _solve(rows: Floats, targets: Floats, penalty: float) -> tuple[Floats, Floats]:
    """The coefficients and each row's leverage, through the smaller Gram matrix."""
    count, width = rows.shape
    if count < width:
        inverse = np.linalg.inv(rows @ rows.T + penalty * np.eye(count))
        return rows.T @ (inverse @ targets), 1 - penalty * inverse.diagonal()[:, None]
    solver = np.linalg.inv(rows.T @ rows + penalty * np.eye(width)) @ rows.T
    return solver @ targets, np.einsum("nd,dn->n", rows, solver)[:, None]
