"""One question on its way through a guard, and what comes of it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired

import numpy as np
from langchain_core.documents import Document
from typing_extensions import TypedDict

from langchain_bayespe.claims.check import Claim
from langchain_bayespe.claims.passages import Passages
from langchain_bayespe.guarantee.ledger import Ledger
from langchain_bayespe.guards.passages import Verdict
from langchain_bayespe.guards.rag.questions import Asked
from langchain_bayespe.stats.arrays import logit
from langchain_bayespe.stats.claims import ClaimEvidence, ClaimPool, ClaimTruth, fit_claim_pool
from langchain_bayespe.stats.stacking import Belief
from langchain_bayespe.values import Value, digest

Reason = Literal["no_documents", "unanswerable", "unsupported", "unreadable", "unfamiliar"]

_CHECKS = [Belief(0.5, 0.5), Belief(0.5, 0.5), Belief(2.0, 2.0), Belief(-0.5, 2.0)]
_MEASURE = Belief(0.0, 0.3)
_BIAS = Belief(0.0, 3.0)


class RAGResult(TypedDict):
    """What a `RAGGuard` returns.

    Example:
        ```python
        guard.invoke("How long do refunds take?")["output"]
        ```

    Attributes:
        answer: The answer chain's output, less any sentences that were dropped; `None` when abstaining.
        output: What to show and to keep in a chat's history: the answer's text, or else the fallback's or "I don't
            know".
        abstain_reason: `None`, `"no_documents"`, `"unanswerable"`, `"unsupported"`, `"unreadable"` or `"unfamiliar"`.
        confidence: After a fit on gold answers, the probability that the answer is right. Before, the lower of the two
            checks'.
        claims: Those of the chain's whole answer, dropped ones included. Empty when abstaining.
        citations: The documents that the answer's claims rest on, in the order of the claims.
        sources: All the documents that the chain was given.
        fallback_output: What `on_abstain` returned, if it ran.
        version: Names the fit, the settings and the threshold that answered.
    """

    answer: Any
    output: str
    abstain_reason: Reason | None

    confidence: float
    claims: list[Claim]
    citations: list[Document]
    sources: list[Document]
    fallback_output: Any
    version: NotRequired[str]


@dataclass
class Support:
    """What the second check made of an answer."""

    probability: float
    """That the part to be shown is supported."""

    objection: Reason | None
    calls: int = 0
    claims: list[Claim] = field(default_factory=list)
    kept: list[bool] = field(default_factory=list)
    evidence: ClaimEvidence | None = None


@dataclass
class Turn:
    asked: Asked

    query: str
    """The question as it can be understood alone."""

    passages: list[Document] = field(default_factory=list)
    answerable: Verdict | None = None
    answer: Any = None
    support: Support | None = None

    @property
    def calls(self) -> int:
        return (self.answerable.prediction["calls"] if self.answerable else 0) + (
            self.support.calls if self.support else 0
        )

    @property
    def shown(self) -> list[Claim]:
        support = self.support
        return [claim for claim, kept in zip(support.claims, support.kept, strict=True) if kept] if support else []

    def evidence(self) -> ClaimEvidence:
        """The whole answer as one claim: both checks' verdicts, and the mean of what its claims showed."""
        assert self.answerable
        assert self.support
        relevance = Passages(self.passages).relevance(" ".join(claim["text"] for claim in self.shown), self.query)
        checks = np.array(
            [
                [
                    *logit([self.answerable.probability, self.support.probability]),
                    relevance - 0.5,
                    not all(self.support.kept),
                ]
            ]
        )
        measures, features = self.support.evidence or ClaimEvidence({}, {})
        kept = np.array(self.support.kept)
        return ClaimEvidence(
            {"checks": checks} | {name: each[kept].mean(axis=0, keepdims=True) for name, each in measures.items()},
            {name: each._replace(rows=each.rows[kept].mean(axis=0, keepdims=True)) for name, each in features.items()},
        )


class Rightness(Value):
    """From what the checks found to the probability that an answer is right."""

    pool: ClaimPool

    checks: str
    """Names the checks that it was fitted with."""

    id: str
    ledger: Ledger

    @classmethod
    def fit(cls, turns: list[Turn], right: list[bool], checks: str, ledger: Ledger) -> "Rightness":
        evidence = ClaimEvidence.concatenate([turn.evidence() for turn in turns])
        priors = {name: [_MEASURE] * each.shape[1] for name, each in evidence.measures.items()} | {"checks": _CHECKS}
        truth = ClaimTruth(np.arange(len(right)), np.array(right), np.array(right, dtype=np.float64))
        pool = fit_claim_pool(evidence, truth, priors, _BIAS)
        return cls(pool=pool, checks=checks, id=digest(pool.model_dump_json()), ledger=ledger)

    def of(self, turn: Turn) -> float:
        return float(self.pool.probabilities(turn.evidence())[0])
