"""Fitting the default method: the members on all rows, each blend on their held-out scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.calibrated import LOWEST_SCORE, Blend, CalibratedPool, posterior
from langchain_bayespe.stats.discriminant import Discriminant, fit_discriminant
from langchain_bayespe.stats.early_stop import regret_of
from langchain_bayespe.stats.familiarity import Familiarity
from langchain_bayespe.stats.features import Features, Traits, blocks_of
from langchain_bayespe.stats.logistic import logits_of
from langchain_bayespe.stats.ridge import fit_ridge
from langchain_bayespe.stats.stacking import LEFT_OUT, estimate_label_mix, fit_stack

_FOLDS = 5
# A blend has few parameters, so past this many rows times labels a sample is as good and far quicker.
_MAX_BLEND_CELLS = 100_000
# What a member must add to the log evidence to stay.
_EVIDENCE = 1.0
_FORECAST_QUANTILES = (np.arange(20) + 0.5) / 20


def fit_calibrated(log_probs: Floats, y: Indices, features: Mapping[str, Features], smoother: Floats) -> CalibratedPool:
    """Fit on at least two rows. `smoother` [labels, labels] spreads what a row teaches over related labels."""
    n_rows, n_prompts, n_labels = log_probs.shape
    scores = np.maximum(log_probs, LOWEST_SCORE)
    scores -= scores.mean(axis=2, keepdims=True)
    mix = estimate_label_mix(y, n_labels)
    reserve = 0.5 / (n_rows + 1)  # Jeffreys' estimate of the chance of something not yet seen.
    discriminant = fit_discriminant(scores, y).smoothed(smoother) if n_prompts else None

    blocks = blocks_of(y)
    ridges = {name: fit_ridge(each, np.eye(n_labels)[y], blocks, smoother=smoother) for name, each in features.items()}
    kept = np.linspace(0, len(blocks[0]) - 1, min(len(blocks[0]), _MAX_BLEND_CELLS // n_labels), dtype=np.intp)
    sample = blocks[0][kept]
    # Dealing out rows sorted by label keeps the label mix in every fold.
    folds = np.argsort(np.argsort(y, kind="stable")) % _FOLDS
    models = [
        fit_discriminant(scores[folds != each], y[folds != each]).smoothed(smoother)
        for each in np.unique(folds)
        if n_prompts
    ]
    members = {name: (features[name].traits, held_out[kept]) for name, (_, held_out) in ridges.items()}
    stack = _Stack(scores[sample], y[sample], folds[sample], models, members).pruned()

    traits = {name: features[name].traits for name in stack.members}
    prompted = tuple(name for name in traits if traits[name].prompted)
    order = discriminant.prompt_order([0] if prompted else []) if discriminant else np.arange(0)
    start = 0 if not n_prompts or any(each.knows_meaning for each in traits.values()) else 1
    unseen = np.setdiff1d(np.arange(n_labels), y)
    guards_unseen = len(unseen) and not all(each.knows_meaning for each in traits.values())
    fits = {size: stack.fit(order[:size]) for size in range(start, n_prompts + 1)}
    predictions = {size: posterior(logits, mix, reserve) for size, (_, logits, _) in fits.items()}
    return CalibratedPool(
        order=tuple(order.tolist()),
        blends=tuple(
            Blend(
                size=size,
                parameters=fits[size][0],
                regret=regret_of(early, predictions[n_prompts]),
                for_unseen=stack.fit(order[:size], lambda each: each.knows_meaning)[0] if guards_unseen else None,
            )
            for size, early in predictions.items()
        ),
        discriminant=discriminant,
        members={name: ridges[name][0] for name in traits},
        label_mix=mix,
        reserve=reserve,
        prompted=prompted,
        unseen=tuple(unseen.tolist()),
        familiarity=judges_of_familiarity(
            {name: each for name, each in features.items() if name in traits or not each.traits.prompted}, y, blocks[0]
        ),
        forecast=tuple(np.quantile(predictions[n_prompts].max(axis=1), _FORECAST_QUANTILES).tolist()),
    )


@dataclass(frozen=True)
class _Stack:
    """A sample of the rows, and what makes each member's scores for them without having seen them."""

    scores: Floats
    y: Indices
    folds: Indices
    discriminants: list[Discriminant]
    members: Mapping[str, tuple[Traits, Floats]]

    def fit(self, prompts: Indices, uses: Callable[[Traits], bool] = lambda _: True) -> tuple[Floats, Floats, float]:
        """The parameters for these prompts and some of the members, the rows' logits, and the log evidence."""
        asked, held_out = self.scores[:, prompts], np.zeros((len(self.y), self.scores.shape[2]))
        for fold, model in enumerate(self.discriminants):
            matrix, bias = model.linear_form(prompts)
            held_out[self.folds == fold] = np.tensordot(asked[self.folds == fold], matrix) + bias
        pooled = np.stack([*asked.swapaxes(0, 1), held_out, *(scores for _, scores in self.members.values())])
        priors = [
            traits.prior if uses(traits) and (len(prompts) or not traits.prompted) else LEFT_OUT
            for traits, _ in self.members.values()
        ]
        parameters, log_evidence = fit_stack(pooled, self.y, priors)
        return parameters, logits_of(pooled, parameters), log_evidence

    def pruned(self) -> "_Stack":
        """Without the members that the evidence is against. They would cost time, and add only noise."""
        prompts, kept = np.arange(self.scores.shape[1]), self
        doubtful = [name for name, (traits, _) in self.members.items() if not traits.knows_meaning]
        # Prompted ones go first, since they make every input ask prompt 0.
        for name in sorted(doubtful, key=lambda name: not self.members[name][0].prompted) if len(prompts) else ():
            without = replace(kept, members={other: each for other, each in kept.members.items() if other != name})
            kept = kept if kept.fit(prompts)[2] > without.fit(prompts)[2] + _EVIDENCE else without
        return kept


def judges_of_familiarity(
    features: Mapping[str, Features], y: Indices, rows: Indices
) -> tuple[tuple[str, Familiarity], ...]:
    """The best judge, and after it the best that needs no prompt."""
    judges = []
    for name in sorted(features, key=lambda name: -features[name].traits.judges_familiarity):
        vectors, _, traits = features[name]
        if traits.judges_familiarity and (judge := Familiarity.fit(vectors[rows], y[rows], traits.surely_familiar)):
            judges.append((name, judge))
            if not traits.prompted:
                break
    return tuple(judges)
