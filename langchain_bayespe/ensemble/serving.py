"""Answering round by round, from a live model or from a recording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from langchain_bayespe.backends.reading import READABLE_MASS
from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.fitting import ready
from langchain_bayespe.ensemble.members.base import FeatureFeed
from langchain_bayespe.ensemble.recording import Recording
from langchain_bayespe.running.bulk import for_each
from langchain_bayespe.stats import Policy
from langchain_bayespe.stats.arrays import Flags, Floats, Indices
from langchain_bayespe.stats.policy import Rounds
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.prediction import Prediction, to_predictions

_LABELLED_KEY = "__bayespe_labelled"
LABELLED = RunnableConfig(configurable={_LABELLED_KEY: True})
"""The config of rows that are being judged, none of which may be shown to the model as its own example."""


class Served(NamedTuple):
    """The ensemble's answers before any threshold, and what a prediction shows beside them."""

    answers: Answers
    disagreement: Floats

    label_mass: Floats
    """NaN where no prompt was asked."""

    @classmethod
    def of(cls, probabilities: Floats, disagreement: Floats, asked: Flags, masses: Floats, calls: Indices) -> Self:
        """The last three are [rows, prompts]. A reply that names no label is no evidence for any."""
        masses, count = masses * asked, asked.sum(axis=1)
        readable = (masses.max(axis=1) >= READABLE_MASS) | (count == 0)
        probabilities[~readable] = 1 / probabilities.shape[1]
        answers = Answers.of(probabilities, (calls * asked).sum(axis=1), readable)
        return cls(answers, disagreement, masses.sum(axis=1) / np.where(count, count, np.nan))


def replay(policy: Policy, recording: Recording) -> Answers:
    """What serving this policy would have answered, and at what cost."""
    rounds = Rounds(policy, recording.scores, {name: each.rows for name, each in recording.members.items()}).finish()
    return Served.of(rounds.probabilities, rounds.disagreement, rounds.asked, recording.masses, recording.calls).answers


def as_fitted(ensemble: Ensemble, recording: Recording) -> Recording:
    """The recording as the ensemble's own fit takes it."""
    assert ensemble.fit
    return replace(
        recording.filled(ensemble.fit.censoring).without(ensemble.bias),
        members={name: recording.members[name] for name in ensemble.fit.members},
    )


async def predict(
    ensemble: Ensemble, texts: Sequence[str], configs: Sequence[RunnableConfig], gate: Gate
) -> list[Prediction | Exception]:
    """Each input's prediction, or its failure."""
    try:
        (answers, disagreement, label_mass), failures = await serve(ensemble, texts, configs)
    except Exception as error:
        return [error] * len(texts)
    calibrated = bool(ensemble.fit and ensemble.fit.is_labelled)
    predictions = to_predictions(
        answers, ensemble.task.values, gate, disagreement=disagreement, label_mass=label_mass, calibrated=calibrated
    )
    return [failures.get(row, prediction) for row, prediction in enumerate(predictions)]


async def serve(
    ensemble: Ensemble,
    texts: Sequence[str],
    configs: Sequence[RunnableConfig] = (),
    *,
    stop_on_error: bool = False,
) -> tuple[Served, dict[int, Exception]]:
    """The answers, and by row the failures, whose answers mean nothing."""
    if configs:
        var_child_runnable_config.set(configs[0])
    ensemble = await ready(ensemble)
    prompter, policy, bias = await ensemble.prompter(), ensemble.policy, ensemble.bias
    assert ensemble.fit
    censoring = ensemble.fit.censoring
    feeds = {name: FeatureFeed(ensemble.members[name], texts) for name in ensemble.fit.members}
    shape = len(texts), policy.shape[0]
    probabilities, disagreement = np.zeros((len(texts), policy.shape[1])), np.zeros(len(texts))
    asked, masses, calls = np.zeros(shape, dtype=bool), np.zeros(shape), np.zeros(shape, dtype=np.intp)

    async def answer(row: int) -> None:
        if configs:
            var_child_runnable_config.set(configs[row])  # For the limiter, and for a chat model's callbacks.
        labelled = bool(configs) and _LABELLED_KEY in configs[row].get("configurable", ())
        scores = np.empty((1, *policy.shape))
        rounds = Rounds(policy, scores, {name: await feed.take(row) for name, feed in feeds.items()})
        for prompts in rounds:
            for prompt, reading in zip(
                prompts, await prompter.ask(texts[row], prompts, hide_self=labelled), strict=True
            ):
                scores[0, prompt] = reading.scores
                if censoring and reading.bounds:
                    scores[0, prompt] = censoring.fill(scores[0, prompt], np.array(reading.bounds), prompt)
                if bias is not None:
                    scores[0, prompt] -= bias[prompt]
                masses[row, prompt], calls[row, prompt] = reading.mass, reading.calls
        probabilities[row], disagreement[row], asked[row] = (
            rounds.probabilities[0],
            rounds.disagreement[0],
            rounds.asked[0],
        )

    window = prompter.window(len(policy.rounds[0]))
    async with prompter.scorer:
        results = await for_each(len(texts), answer, window=window, stop_on_error=stop_on_error)
    failures = {row: result for row, result in enumerate(results) if result}
    return Served.of(probabilities, disagreement, asked, masses, calls), failures
