"""What each member makes of an answer's claims.

Measures are centred and scaled by fixed numbers, so that the priors make an unfitted check, and a member that is
absent leaves the others right. A claim's measures never depend on later claims, so that it can be streamed.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from langchain_bayespe.claims.asking import Said
from langchain_bayespe.claims.case import Case
from langchain_bayespe.claims.passages import words
from langchain_bayespe.ensemble.members.base import Member, TextMember
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.claims import ClaimEvidence
from langchain_bayespe.stats.features import Features, Traits, unit_length
from langchain_bayespe.stats.stacking import Belief

BIAS = Belief(2.9, 1.5)
PRIORS = {
    "prompts": [Belief(1.0, 1.0)],
    "words": [Belief(-1.8, 1.0), Belief(-2.5, 1.0), Belief(-2.5, 1.0), Belief(-2.0, 0.7)],
    "likelihood": [Belief(-0.2, 0.3), Belief(1.0, 0.4), Belief(-0.3, 0.3)],
    "embeddings": [Belief(0.1, 0.3)],
}
_STATES = Traits(penalty=1.0, standardised=True)
_MAX_LOG_ODDS = 8.0
_SURPRISE = 4.0
_REFERENCE = re.compile(
    r"\[[\d, ]+\]|\b(?:passage|document|source|step|option)s? (?:\d\b|, | ?and |& )+|^\d+[.)]", re.IGNORECASE
)
# What an English answer says about itself and its sources claims nothing.
_FRAMING = frozenset(
    words(
        "according above answer based below brief cannot clear contain context directly document else enough "
        "explicitly following further given help helps helpful here hope however information know let mention "
        "necessary note passage please provide question source specific states step steps sure text therefore unable"
    )
)


async def weigh(
    case: Case, said: Sequence[Said], wanted: Collection[str], members: Mapping[str, Member]
) -> ClaimEvidence:
    """The evidence on each claim, from the members that are wanted."""
    measures, features = {}, {}
    if "prompts" in wanted:
        odds = [[np.mean([each.scores[0] - each.scores[1] for each in claim.verdicts])] for claim in said]
        measures["prompts"] = np.clip(odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    if "words" in wanted:
        measures["words"] = np.array([_new_words(case, statement) for statement in case.statements])
    if "likelihood" in wanted:
        measures["likelihood"] = np.array([_likelihood(*map(np.array, claim.likelihoods)) for claim in said])
    if "embeddings" in wanted and isinstance(embedder := members["embeddings"], TextMember):
        vectors = unit_length(await embedder.features([*case.claims, *(text for _, text in case.passages.sentences)]))
        measures["embeddings"] = (
            (vectors[: len(said)] @ vectors[len(said) :].T).max(axis=1, keepdims=True) - 0.7
        ) / 0.2
    if "hidden_states" in wanted:
        after, without = np.array([claim.states for claim in said], dtype=np.float32).swapaxes(0, 1)
        features["hidden_states"] = Features(np.hstack([after, after - without]).astype(np.float16), None, _STATES)
    return ClaimEvidence(measures, features)


def _new_words(case: Case, statement: str) -> list[float]:
    """The shares of new words, of new long words and of new pairs of words, and whether a number is new."""
    passages, asked, own = case.passages, words(case.question), words(statement)
    new = [word for word in own if not (word in passages.sentences_with or word in asked or word in _FRAMING)]
    pairs = [*pairwise(own)]
    new_pairs = sum(
        _FRAMING.isdisjoint(pair) and pair not in passages.word_pairs for pair in set(pairs) - {*pairwise(asked)}
    )
    return [
        len(new) / max(len(own), 1) - 0.15,
        sum(map(_is_long, new)) / (sum(map(_is_long, own)) + 1) - 0.15,
        new_pairs / (len(pairs) + 1) - 0.35,
        any(word[0].isdigit() and word not in passages.sentences_with for word in words(_REFERENCE.sub("", statement))),
    ]


def _is_long(word: str) -> bool:
    return len(word) > 3 or not (word.isalpha() and word.isascii())


def _likelihood(after: Floats, without: Floats) -> list[float]:
    """How likely its tokens are after the passages, how much those add, and how many tokens they leave surprising."""
    gain = np.clip(after - without, -_SURPRISE, _SURPRISE)
    return [
        max(after.mean(), -_SURPRISE) + 0.9,
        gain.mean() - 0.55,
        np.log1p(np.sum((after < -_SURPRISE) & (gain < 1))) - 0.4,
    ]
