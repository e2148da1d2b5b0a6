"""What each member makes of an answer's claims.

Measures are centred and scaled by fixed numbers, so that the priors make an unfitted check, and a member that is
absent leaves the others right. A claim's measures never depend on later claims, so that it can be streamed.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from langchain_bayespe.claims.asking import Said
from langchain_bayespe.claims.case import Case
from langchain_bayespe.ensemble.members.base import Member, TextMember
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.claims import ClaimEvidence
from langchain_bayespe.stats.features import Features, Traits, unit_length
from langchain_bayespe.stats.stacking import Belief

BIAS = Belief(2.5, 1.5)
PRIORS = {
    "prompts": [Belief(1.0, 1.0)],
    "words": [Belief(-0.4, 0.3)] * 5,
    "likelihood": [Belief(0.3, 0.3)] * 3,
    "embeddings": [Belief(0.2, 0.3)],
}
_STATES = Traits(penalty=1.0, standardised=True)
_MAX_LOG_ODDS = 8.0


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
    own, known = words(statement), case.passages.sentences_with.keys() | words(case.question)
    new = [word for word in own if word not in known]
    return [(len(new) / max(len(own), 1) - 0.15) / 0.15] + [0.0] * 4


def _likelihood(after: Floats, without: Floats) -> list[float]:
    return [0.0] * 3
