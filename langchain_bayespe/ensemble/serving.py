"""Answering round by round, from a live model or from a recording."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from langchain_bayespe.backends.reading import READABLE_MASS
from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.fitting import ready
from langchain_bayespe.ensemble.members.base import FeatureFeed
from langchain_bayespe.ensemble.recording import Recording
from langchain_bayespe.errors import InputTooLongError
from langchain_bayespe.running.bulk import for_each
from langchain_bayespe.stats import Policy
from langchain_bayespe.stats.arrays import Floats, Indices
from langchain_bayespe.stats.policy import Rounds
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.prediction import Prediction, to_predictions

# Keys of a config, by which a caller in this library says how it asks.
_LABELLED_KEY = "__bayespe_labelled"
SPLITS_LONG_INPUTS = "__bayespe_splits"
"""The caller wants to know of an input that is too long for the model, whatever other members make of it."""
UNDER_A_CERTIFICATE = "__bayespe_certified"
"""The caller's certificate makes unfamiliar inputs abstain, though this classifier may have no threshold."""

LABELLED = RunnableConfig(configurable={_LABELLED_KEY: True})
"""The config of rows that are being judged, none of which may be shown to the model as its own example."""


def marked(configs: Sequence[RunnableConfig], key: str) -> list[RunnableConfig]:
    """The configs, with one of the keys above."""
    return [config | {"configurable": {**config.get("configurable", {}), key: True}} for config in configs]


def _is_marked(configs: Sequence[RunnableConfig], row: int, key: str) -> bool:
    return bool(configs) and key in configs[row].get("configurable", ())


class Served(NamedTuple):
    """The ensemble's answers before any threshold, and what a prediction shows beside them."""

    answers: Answers
    disagreement: Floats

    label_mass: Floats
    """NaN where no prompt was asked."""

    @classmethod
    def of(cls, rounds: Rounds, masses: Floats, calls: Indices) -> Self:
        """The last two are [rows, prompts]. A reply that names no label is no evidence for any."""
        probabilities, asked = rounds.probabilities, rounds.asked
        masses, count = masses * asked, asked.sum(axis=1)
        readable = (masses.max(axis=1, initial=0) >= READABLE_MASS) | (count == 0)
        probabilities[~readable] = 1 / probabilities.shape[1]
        answers = Answers.of(probabilities, (calls * asked).sum(axis=1), readable, rounds.familiar)
        return cls(answers, rounds.disagreement, masses.sum(axis=1) / np.where(count, count, np.nan))


def replay(policy: Policy, recording: Recording) -> Answers:
    """What serving this policy would have answered, and at what cost."""
    features = {name: recording.members[name].rows for name in policy.members}
    return Served.of(Rounds(policy, recording.scores, features).finish(), recording.masses, recording.calls).answers


def as_fitted(ensemble: Ensemble, recording: Recording) -> Recording:
    """The recording as the ensemble's own fit takes it."""
    assert ensemble.fit
    return recording.filled(ensemble.fit.censoring).without(ensemble.bias)


async def predict(
    ensemble: Ensemble,
    texts: Sequence[str],
    configs: Sequence[RunnableConfig],
    gate: Gate,
    watch: Callable[[Rounds], None] | None = None,
) -> list[Prediction | Exception]:
    """Each input's prediction, or its failure."""
    try:
        (answers, disagreement, label_mass), failures = await serve(ensemble, texts, configs, watch=watch)
    except Exception as error:
        return [error] * len(texts)
    if _is_marked(configs, 0, UNDER_A_CERTIFICATE):
        gate = gate._replace(refuses_unfamiliar=True)
    calibrated = bool(ensemble.fit and ensemble.fit.is_labelled)
    predictions = to_predictions(
        answers, ensemble.task, gate, disagreement=disagreement, label_mass=label_mass, calibrated=calibrated
    )
    return [failures.get(row, prediction) for row, prediction in enumerate(predictions)]


async def serve(
    ensemble: Ensemble,
    texts: Sequence[str],
    configs: Sequence[RunnableConfig] = (),
    *,
    stop_on_error: bool = False,
    watch: Callable[[Rounds], None] | None = None,
) -> tuple[Served, dict[int, Exception]]:
    """The answers, and by row the failures, whose answers mean nothing. `watch` gets each row's finished rounds."""
    if configs:
        var_child_runnable_config.set(configs[0])
    ensemble = await ready(ensemble)
    policy, bias = ensemble.policy, ensemble.bias
    prompter = await ensemble.prompter(policy.members)
    assert ensemble.fit
    censoring = ensemble.fit.censoring
    feeds = {name: FeatureFeed(each, texts) for name, each in ensemble.text_members.items() if name in policy.members}
    everything = Rounds(policy, np.broadcast_to(0.0, (len(texts), *policy.shape)), {})
    masses, calls = np.zeros(everything.asked.shape), np.zeros(everything.asked.shape, dtype=np.intp)
    # Members that answer first have read all of an input, so theirs is an answer where the model can give none.
    can_do_without_model = not policy.rounds[0] and policy.stages[0].is_familiar is not None

    async def answer(row: int) -> None:
        if configs:
            var_child_runnable_config.set(configs[row])  # For the limiter, and for a chat model's callbacks.
        labelled, scores = _is_marked(configs, row, _LABELLED_KEY), np.empty((1, *policy.shape))
        features = {name: await feed.take(row) for name, feed in feeds.items()}
        rounds = Rounds(policy, scores, features)
        for prompts in rounds:
            try:
                readings = await prompter.ask(texts[row], prompts, hide_self=labelled)
            except InputTooLongError:
                if not can_do_without_model or _is_marked(configs, row, SPLITS_LONG_INPUTS):
                    raise
                rounds.familiar[0] = False  # Every fitting row was short enough.
                break
            for prompt, reading in zip(prompts, readings, strict=True):
                scores[0, prompt] = reading.scores
                if censoring and reading.bounds:
                    scores[0, prompt] = censoring.fill(scores[0, prompt], np.array(reading.bounds), prompt)
                if bias is not None:
                    scores[0, prompt] -= bias[prompt]
                if prompt == 0:
                    features |= prompter.features(reading)
                masses[row, prompt], calls[row, prompt] = reading.mass, reading.calls
        everything.write(row, rounds)
        if watch:
            watch(rounds)

    window = prompter.window(len(policy.rounds[0]))
    async with prompter.scorer:
        results = await for_each(len(texts), answer, window=window, stop_on_error=stop_on_error)
    failures = {row: result for row, result in enumerate(results) if result}
    served = Served.of(everything, masses, calls)
    return served._replace(answers=served.answers.decided_for(ensemble.task)), failures
