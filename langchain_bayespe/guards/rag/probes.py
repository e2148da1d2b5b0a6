"""Recognising a guard's retriever and answer chain again.

Saved certificates hold the replies to these probes, so the probes never change. They are ours, so that no user's
question is stored.
"""

from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable

from langchain_bayespe.claims.splitting import split_answer
from langchain_bayespe.guarantee.signatures import Probe, Signature, describe, probe
from langchain_bayespe.guards.rag.questions import Asked, answer_in, as_documents

_QUESTIONS = ("How long does it take?", "What does the new plan cost, and why?", "Who should I ask for help?")
_PASSAGE = Document("The ferry takes five hours. Since May, a ticket costs 12 crowns, because fuel has become dearer.")
# A model that samples seldom says the same thing three times.
_REPEATS = 3


def sign_retriever(retriever: Runnable[Any, Any]) -> Signature:
    """By its settings, and the documents that it finds."""

    def found(question: str) -> list[str]:
        return [document.page_content for document in as_documents(retriever.invoke(question))]

    return describe(retriever).model_copy(update={"probes": tuple(probe(partial(found, each)) for each in _QUESTIONS)})


class ChainSigner:
    """Signs a chain by its settings and its answers. Answers cost money, so they are kept."""

    def __init__(self, chain: Runnable[Any, Any]) -> None:
        self._chain = chain
        self._probes: dict[Signature, tuple[Probe, ...]] = {}

    def forget(self) -> None:
        self._probes.clear()

    def __call__(self) -> Signature:
        described = describe(self._chain)
        if described not in self._probes:
            self._probes[described] = tuple(probe(partial(self._answer, each), _REPEATS) for each in _QUESTIONS[:2])
        return described.model_copy(update={"probes": self._probes[described]})

    def _answer(self, question: str) -> list[str]:
        return [split_answer(answer_in(self._chain.invoke(Asked.parse(question).for_chain([_PASSAGE]))))[0].strip()]
