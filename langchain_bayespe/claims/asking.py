"""What the model says about each claim of an answer."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.claims.case import Case
from langchain_bayespe.claims.passages import SHORTEST_CHARS
from langchain_bayespe.claims.splitting import Span
from langchain_bayespe.ensemble.prompter import Prompter
from langchain_bayespe.errors import InputTooLongError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import together
from langchain_bayespe.stats.features import Vectors
from langchain_bayespe.task.inputs import defuse, to_text

_NO_QUESTION = "Tell me more."


class Said(NamedTuple):
    """About one claim. What was not asked for is empty."""

    verdicts: Sequence[Reading]

    likelihoods: Sequence[tuple[float, ...]]
    """Its tokens' log-probabilities as the model's own reply: after the passages, and without them."""

    states: Sequence[Vectors]
    """Its hidden states, likewise."""


async def ask(prompter: Prompter, case: Case, members: Collection[str]) -> tuple[list[Said], int]:
    """For each claim, and the requests in all.

    The passages are read once. If the model can't take them whole, each claim gets the sentences that bear on it.
    """
    parts, chars = [(case.passages.text, case)], len(case.passages.text)
    while True:
        try:
            found = await together(_ask(prompter, *part, members) for part in parts)
            return [claim for said, _ in found for claim in said], sum(calls for _, calls in found)
        except InputTooLongError:
            if chars < SHORTEST_CHARS:
                raise
        chars //= 2
        parts = [
            (
                case.passages.narrowed(f"{case.question} {claim}", chars),
                replace(case, answer=claim, spans=[Span(0, len(claim), span.field)]),
            )
            for claim, span in zip(case.claims, case.spans, strict=True)
        ]


async def _ask(prompter: Prompter, context: str, case: Case, members: Collection[str]) -> tuple[list[Said], int]:
    echoes: list[Reading] = []
    if "likelihood" in members or "hidden_states" in members:
        reply, spans = _as_reply(case)
        requests = (
            to_text({"context": context, "question": case.question or _NO_QUESTION}),
            case.question or _NO_QUESTION,
        )
        echoes = await together(
            prompter.scorer.read(Prompt((request,), reply, spans=spans, with_features="hidden_states" in members), ())
            for request in requests
        )
    prompts = range(len(prompter.variants) if "prompts" in members else 0)
    first, *others = (
        (to_text(case.fields(context, claim)) for claim in case.claims) if prompts else [""] * len(case.spans)
    )
    # The first fills a server's prefix cache for the others.
    verdicts = [await prompter.ask(first, prompts), *await together(prompter.ask(text, prompts) for text in others)]
    states = [np.frombuffer(each.hidden_states, np.float16).reshape(len(case.spans), -1) for each in echoes]
    said = [
        Said(own, [each.likelihoods[claim] for each in echoes], [each[claim] for each in states])
        for claim, own in enumerate(verdicts)
    ]
    return said, len(echoes) + sum(reading.calls for own in verdicts for reading in own)


def _as_reply(case: Case) -> tuple[str, tuple[tuple[int, int], ...]]:
    """The answer up to its last claim, with no live markup, and where the statements then stand."""
    bounds = [0, *(bound for span in case.spans for bound in (span.stated_from, span.end))]
    # Defusing only adds spaces, so each character is found again further on.
    reply, ends = defuse(case.answer[: bounds[-1]]), [0]
    for character in case.answer[: bounds[-1]].encode(errors="replace").decode():
        ends.append(reply.index(character, ends[-1]) + 1)
    return reply, tuple((ends[start], ends[end]) for start, end in zip(bounds[1::2], bounds[2::2], strict=True))
