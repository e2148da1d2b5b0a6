"""From an ensemble and some rows to a fit."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.recording import Recording
from langchain_bayespe.ensemble.state import Fit, Setup
from langchain_bayespe.errors import ConfigurationError, InputError, renumbering
from langchain_bayespe.prompts.variants import count_variants
from langchain_bayespe.stats import Combiner, fit_combiner
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.bias import bias_against_prior, cautious_bias, content_free_bias
from langchain_bayespe.stats.censoring import Censoring
from langchain_bayespe.task.labels import spelling_key
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import Task
from langchain_bayespe.values import digest

# The default method keeps a number for each prompt and each pair of labels.
MAX_PARAMETERS = 25_000_000


async def fit_labelled(ensemble: Ensemble, rows: Rows) -> Fit:
    """Fit on labelled rows, of which there may be none."""
    return await fit_recorded(ensemble, rows, await record(ensemble, rows))


async def record(ensemble: Ensemble, rows: Rows) -> Recording:
    """Ask about rows to fit on."""
    if len(rows) > 1:
        check_size(ensemble.setup)
    with renumbering(rows.positions):
        return await ensemble.with_fit(None).record(rows.texts)


async def fit_recorded(ensemble: Ensemble, rows: Rows, recording: Recording) -> Fit:
    """Fit on labelled rows that have been asked about."""
    ensemble, setup = ensemble.with_fit(None), ensemble.setup
    if len(rows) < 2 and not ensemble.uses_scores:
        raise ConfigurationError(
            "Without prompts, a classifier knows only what it is fitted on. Fit it on labelled rows."
        )
    bias = None
    if estimate_bias := bias_estimator(setup, labelled=len(rows) > 0):
        bias = estimate_bias(await (await ensemble.prompter()).content_free_scores())
    censoring = None
    if setup.method == "calibrated":
        censoring = await asyncio.to_thread(Censoring.fit, recording.scores, recording.bounds)
    scores = recording.filled(censoring).without(bias).scores
    combiner = await asyncio.to_thread(
        fit_combiner, scores, rows.y, setup.method, members=recording.members, ordered=setup.ordered
    )
    signatures = {name: await ensemble.members[name].signature() for name in combiner.members}
    return await _fit(ensemble, combiner, bias, signatures, rows.fields, rows.targets, censoring)


async def fit_unlabelled(ensemble: Ensemble, rows: Rows) -> Fit:
    """Correct the prompts until they give these inputs the label mix of the class prior."""
    ensemble, prior = replace(ensemble, fit=None, members={}), ensemble.serving.class_prior
    if prior is None:
        raise ConfigurationError(
            "Fitting without labels assumes a label mix. Pass labels, or set class_prior to the mix of these inputs."
        )
    if not ensemble.uses_scores:
        raise ConfigurationError("Fitting without labels corrects the prompts, and there are none. Pass labels.")
    if not rows:
        raise InputError("Fitting without labels needs inputs; got none.")
    scores = (await ensemble.record(rows.texts)).scores
    combiner = fit_combiner(scores[:0], [], ensemble.setup.method)
    predict = ensemble.serving.policy(combiner).replay
    bias = bias_against_prior(lambda each: predict(each)[0], scores, np.array(prior))
    return await _fit(ensemble, combiner, bias, {}, rows.fields, [])


async def ready(ensemble: Ensemble) -> Ensemble:
    """The ensemble with a fit. One on no rows is made once, for all callers and copies with this model and setup."""
    if ensemble.fit:
        return ensemble
    connection = (await ensemble.backend.resolve()).connection
    if (identity := await connection.identity()) not in ensemble.with_blank_fit:
        no_rows = Task(ensemble.setup.labels).rows([])
        fit = await connection.once((ensemble.setup, identity), lambda: fit_labelled(ensemble, no_rows))
        ensemble.with_blank_fit[identity] = ensemble.with_fit(fit)
    return ensemble.with_blank_fit[identity]


def check_size(setup: Setup) -> None:
    """Refuse a fit of the default method that would fill the memory."""
    prompts, labels = count_variants(setup.instructions), len(setup.labels)
    if setup.method == "calibrated" and prompts * labels**2 > MAX_PARAMETERS:
        raise ConfigurationError(
            f"With {labels:,} labels, the default method takes at most {MAX_PARAMETERS // labels**2} prompts; got "
            f'{prompts}. Give fewer instructions, or use method="paper".'
        )


def bias_estimator(setup: Setup, *, labelled: bool) -> Callable[[Floats], Floats] | None:
    """How to get a bias from the scores of content-free inputs, if at all."""
    if labelled and setup.method == "calibrated":  # It learns a better bias from the rows.
        return None
    if setup.contextual_calibration is not None:
        return content_free_bias if setup.contextual_calibration else None
    # To a yes-or-no question about nothing, "no" is the right answer and not a bias.
    yes_or_no = {spelling_key(label.words) for label in setup.labels} in ({"yes", "no"}, {"true", "false"})
    return cautious_bias if setup.method == "calibrated" and not yes_or_no else None


async def _fit(
    ensemble: Ensemble,
    combiner: Combiner,
    bias: Floats | None,
    signatures: dict[str, tuple[float, ...]],
    fields: tuple[str, ...] | None,
    y: list[int],
    censoring: Censoring | None = None,
) -> Fit:
    fit = Fit(
        id="",
        setup=ensemble.setup,
        model=await (await ensemble.backend.resolve()).connection.identity(),
        variants=await ensemble.variants(),
        bias=None if bias is None else bias.tolist(),
        censoring=censoring,
        combiner=combiner,
        members=signatures,
        fields=fields,
        label_counts=np.bincount(np.array(y, dtype=int), minlength=len(ensemble.setup.labels)).tolist(),
    )
    return named(fit)


def named(fit: Fit) -> Fit:
    """The fit, with an id made from its content."""
    # The same fit must get the same name, whatever the noise in probes and in content-free scores.
    noisy: dict[str, Any] = {"model": {"probes"}, "members": True} | ({"bias": True} if fit.is_blank else {})
    return fit.model_copy(update={"id": digest(fit.model_dump_json(exclude=noisy | {"id": True}))})
