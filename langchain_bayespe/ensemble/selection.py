"""Choosing what prompts say: examples at random, for diversity or for fairness, and the likeliest instructions."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal, get_args

import numpy as np
from langchain_core.embeddings import Embeddings

from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.members.embeddings import EmbeddingsMember
from langchain_bayespe.ensemble.prompter import Prompter, warn_of_dropped
from langchain_bayespe.errors import ConfigurationError, InputError, InputTooLongError, argument
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.variants import Example, Variant
from langchain_bayespe.running.loop import together
from langchain_bayespe.stats.arguments import check_whole
from langchain_bayespe.stats.arrays import renormalise
from langchain_bayespe.stats.bias import fairness
from langchain_bayespe.task.inputs import CONTENT_FREE
from langchain_bayespe.task.rows import Rows

Strategy = Literal["random", "t-fair", "g-fair", "diverse", "similar"]

# Shorter prompts fit any model, so they are not tried on it first.
_SURELY_FITS_CHARS = 1000


def _check_request(rows: Rows, strategy: str, k: int, candidates: int, embeddings: Embeddings | None) -> None:
    """Refuse a selection that can't be made."""
    if strategy not in get_args(Strategy):
        raise ConfigurationError(f"strategy must be one of {get_args(Strategy)}; got {strategy!r}.")
    if strategy in ("diverse", "similar") and embeddings is None:
        raise ConfigurationError(f"{argument('strategy', strategy)} needs {argument('embeddings')}.")
    check_whole("k", k)
    check_whole("candidates", candidates)
    if k > candidates and strategy not in ("random", "similar"):
        raise ConfigurationError(f"k must be at most candidates ({candidates}); got {k}.")
    if (distinct := len(set(rows.ids))) < k:
        raise InputError(f"k={k} examples need at least {k} different rows; got {distinct}. Lower k, or add rows.")


async def choose(
    ensemble: Ensemble,
    rows: Rows,
    strategy: Strategy,
    k: int,
    candidates: int,
    embeddings: Embeddings | None,
    seed: int,
) -> Demonstrations:
    """Examples for every prompt. Each prompt draws its own candidates, so that the prompts differ."""
    _check_request(rows, strategy, k, candidates, embeddings)
    check_whole("seed", seed, 0)
    examples = [Example(text=rows.texts[row], label=rows.targets[row]) for row in rows.first_of_each_text()]
    if strategy == "similar":
        return Demonstrations(strategy=strategy, k=k, fields=rows.fields, pool=tuple(examples))
    variants, rng = await ensemble.variants(), random.Random(seed)
    size = k if strategy == "random" else min(candidates, len(examples))
    offers = [rng.sample(examples, size) for _ in variants]

    async def pick(variant: Variant, offer: list[Example]) -> list[Example]:
        if strategy == "t-fair":
            offer = await top_fair(await ensemble.prompter(), variant, offer, k)
        elif strategy == "g-fair":
            offer = await greedy_fair(await ensemble.prompter(), variant, offer, k)
        elif strategy == "diverse" and embeddings:
            offer = await most_diverse(embeddings, offer, k, seed)
        if len(variant.render("", offer).text) > _SURELY_FITS_CHARS:
            _, kept = await (await ensemble.prompter()).read(variant, CONTENT_FREE[0], offer)
            warn_of_dropped(len(kept), len(offer))
            return kept
        return offer

    picks = await together(map(pick, variants, offers))
    if not any(picks):
        raise InputTooLongError("None of the examples fits the model's context. Shorten them, or do without.")
    places = {example: place for place, example in enumerate(dict.fromkeys(chain(*offers)))}
    chosen = tuple(tuple(places[example] for example in picked) for picked in picks)
    return Demonstrations(strategy=strategy, k=k, fields=rows.fields, pool=tuple(places), chosen=chosen)


async def fairness_of(prompter: Prompter, variant: Variant, choices: Sequence[Sequence[Example]]) -> list[float]:
    """The prompt's fairness with each choice of examples, scored as one batch; -inf if it doesn't fit."""
    results = await together(prompter.read(variant, text, choice) for text in CONTENT_FREE for choice in choices)
    scores = np.array([reading.scores for reading, _ in results]).reshape(len(CONTENT_FREE), len(choices), -1)
    fits = [len(kept) == len(choice) for (_, kept), choice in zip(results, choices, strict=False)]
    return [float(each) for each in np.where(fits, fairness(scores), -np.inf)]


async def top_fair(prompter: Prompter, variant: Variant, offer: Sequence[Example], k: int) -> list[Example]:
    """The k examples that are fairest alone, the fairest next to the input."""
    alone = await fairness_of(prompter, variant, [[example] for example in offer])
    return [offer[place] for place in np.argsort(alone, kind="stable")[-k:]]


async def greedy_fair(prompter: Prompter, variant: Variant, offer: Sequence[Example], k: int) -> list[Example]:
    """Keep putting in front the example that makes the prompt fairest, while fairness rises."""
    chosen: list[Example] = []
    best = -np.inf
    while len(chosen) < k:
        choices = [[example, *chosen] for example in offer if example not in chosen]
        scores = await fairness_of(prompter, variant, choices)
        if max(scores) <= best:
            break
        best, chosen = max(scores), choices[int(np.argmax(scores))]
    return chosen


async def most_diverse(embeddings: Embeddings, offer: Sequence[Example], k: int, seed: int) -> list[Example]:
    """The example nearest to each of k centres that k-means finds."""
    from scipy.cluster.vq import kmeans

    vectors = await EmbeddingsMember(embeddings).features([example.text for example in offer])
    centres, _ = kmeans(vectors, k, rng=np.random.default_rng(seed))
    chosen: list[int] = []
    for number in range(k):  # k-means can lose a centre, and another then serves twice.
        distances = np.linalg.norm(vectors - centres[number % len(centres)], axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return [offer[place] for place in chosen]


async def rank_instructions(ensemble: Ensemble, instructions: Sequence[str], rows: Rows) -> list[str]:
    """The instructions by the likelihood that each gives the rows' labels in the same wording, best first."""
    alone = (
        replace(ensemble, setup=ensemble.setup.model_copy(update={"instructions": (each,)})) for each in instructions
    )
    variants = [(await each.variants())[0] for each in alone]
    scores = renormalise((await replace(await ensemble.prompter(), variants=variants).record(rows.texts)).scores)
    likelihood = scores[np.arange(len(rows.y)), :, rows.y].sum(axis=0)
    return [instructions[place] for place in np.argsort(-likelihood, kind="stable")]
