"""Fitting the default method: the members on all rows, each blend on their held-out scores."""

from collections.abc import Mapping

import numpy as np

from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.calibrated import LOWEST_SCORE, Blend, CalibratedPool, blend_sizes, posterior
from langchain_bayespe.stats.discriminant import Discriminant, fit_discriminant
from langchain_bayespe.stats.early_stop import regret_of
from langchain_bayespe.stats.logistic import logits_of
from langchain_bayespe.stats.ridge import Features, fit_ridge
from langchain_bayespe.stats.stacking import estimate_label_mix, fit_stack

_FOLDS = 5
# A blend has few parameters, so past this many rows times labels a sample is as good and far quicker.
_MAX_BLEND_CELLS = 100_000


def fit_calibrated(log_probs: Floats, y: Indices, features: Mapping[str, Features]) -> CalibratedPool:
    """Fit on at least two rows."""
    n_rows, n_prompts, n_labels = log_probs.shape
    scores = np.maximum(log_probs, LOWEST_SCORE)
    scores -= scores.mean(axis=2, keepdims=True)
    mix = estimate_label_mix(y, n_labels)
    reserve = 0.5 / (n_rows + 1)  # Jeffreys' estimate of the chance of something not yet seen.

    discriminant = fit_discriminant(scores, y)
    order = discriminant.prompt_order()
    ridges = {name: fit_ridge(each.rows, y, n_labels, each.labels) for name, each in features.items()}
    members = {name: ridge for name, (ridge, _) in ridges.items()}

    # Dealing out rows sorted by label keeps the label mix in every fold and in the sample.
    by_label = np.argsort(y, kind="stable")
    folds = np.argsort(by_label) % _FOLDS
    fold_models = [fit_discriminant(scores[folds != fold], y[folds != fold]) for fold in np.unique(folds)]
    sample = by_label[np.linspace(0, n_rows - 1, min(n_rows, _MAX_BLEND_CELLS // n_labels), dtype=np.intp)]

    parameters, predictions = {}, {}
    for size in blend_sizes(n_prompts, members):
        asked = scores[np.ix_(sample, order[:size])]
        held_out = _held_out_scores(fold_models, folds[sample], asked, order[:size])
        pooled = np.stack([*asked.swapaxes(0, 1), held_out, *(left_out[sample] for _, left_out in ridges.values())])
        parameters[size] = fit_stack(pooled, y[sample], [each.prior for each in features.values()])
        predictions[size] = posterior(logits_of(pooled, parameters[size]), mix, reserve)

    return CalibratedPool(
        order=tuple(order.tolist()),
        blends=tuple(
            Blend(size=size, parameters=parameters[size], regret=regret_of(early, predictions[n_prompts]))
            for size, early in predictions.items()
        ),
        discriminant=discriminant,
        members=members,
        label_mix=mix,
        reserve=reserve,
    )


def _held_out_scores(models: list[Discriminant], folds: Indices, scores: Floats, prompts: Indices) -> Floats:
    """Each row's log-likelihoods from the discriminant that did not see it."""
    held_out = np.empty((len(scores), scores.shape[2]))
    for fold, model in enumerate(models):
        matrix, bias = model.linear_form(prompts)
        held_out[folds == fold] = np.tensordot(scores[folds == fold], matrix) + bias
    return held_out
