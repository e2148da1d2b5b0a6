"""Putting an input to the ensemble's prompts."""

import asyncio
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from langchain_bayespe.backends.base import Reading, RemoteBackend
from langchain_bayespe.errors import BayesPEError, InputTooLongError, ModelError
from langchain_bayespe.prediction import READABLE_MASS
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.inputs import CONTENT_FREE, fingerprint
from langchain_bayespe.prompts.rows import naming_rows
from langchain_bayespe.prompts.variants import Example, Variant
from langchain_bayespe.runtime import together
from langchain_bayespe.scoring.bulk import for_each
from langchain_bayespe.scoring.scorer import Scorer
from langchain_bayespe.steps import all_or_raise

# From this length, one more round trip costs less than reading the input once for each prompt.
_LONG_INPUT_CHARS = 1000


@dataclass(frozen=True)
class Examples:
    """The examples that prompts show with an input."""

    demonstrations: Demonstrations | None = None
    select: Callable[[str], list[Example]] | None = None

    def for_input(self, text: str, prompts: Sequence[int], *, hide_self: bool) -> list[list[Example]]:
        """Each prompt's examples. `hide_self` leaves out the input itself, whose answer they would give away."""
        if self.demonstrations is None:
            return [[] for _ in prompts]
        own = fingerprint(text) if hide_self else None

        def usable(examples: list[Example]) -> list[Example]:
            return [example for example in examples if not own or fingerprint(example.text) != own]

        if self.select is None:
            return [usable(self.demonstrations.shown_by(prompt)) for prompt in prompts]
        # The best match goes last, next to the input, and each further prompt turns the order by one.
        picked = usable(self.select(text))[: self.demonstrations.k][::-1]
        turns = (prompt % max(len(picked), 1) for prompt in prompts)
        return [picked[turn:] + picked[:turn] for turn in turns]


@dataclass(frozen=True)
class Asker:
    """One model and the prompts to ask it."""

    scorer: Scorer
    variants: Sequence[Variant]
    examples: Examples

    def window(self, prompts: int) -> int:
        """How many inputs keep the model busy, at this many prompts each. More only lengthen garbage collection."""
        backend = self.scorer.backend
        if not isinstance(backend, RemoteBackend):
            return 128
        # A long input that all prompts share is sent with one of them first.
        at_once = 1 if self._input_first else max(prompts, 1)
        return max(int(backend.capacity * min(3 / at_once, 2)), 32)

    @property
    def _input_first(self) -> bool:
        return not any(variant.before for variant in self.variants)

    async def ask(self, text: str, prompts: Sequence[int], *, hide_self: bool = False) -> list[Reading]:
        """What each of these prompts says about the input, all asked at once."""
        if self.examples.select and prompts:
            shown = await asyncio.to_thread(self.examples.for_input, text, prompts, hide_self=hide_self)
        else:
            shown = self.examples.for_input(text, prompts, hide_self=hide_self)
        jobs = [(self.variants[prompt], examples) for prompt, examples in zip(prompts, shown, strict=True)]
        first = 1 if self._fills_prefix_cache(text) else 0
        readings = []
        try:
            for group in filter(None, (jobs[:first], jobs[first:])):
                readings += await together(self.read(variant, text, examples) for variant, examples in group)
        except BayesPEError as error:
            error.fingerprint = fingerprint(text)
            raise
        for (_, kept), examples in zip(readings, shown, strict=True):
            warn_of_dropped(len(kept), len(examples))
        return [reading for reading, _ in readings]

    def _fills_prefix_cache(self, text: str) -> bool:
        return len(text) > _LONG_INPUT_CHARS and self._input_first and isinstance(self.scorer.backend, RemoteBackend)

    async def read(self, variant: Variant, text: str, examples: Sequence[Example]) -> tuple[Reading, list[Example]]:
        """One prompt's reading, and the examples that fitted. The longest are dropped first."""
        kept = list(examples)
        while True:
            try:
                reading = await self.scorer.read(variant.render(text, kept), variant.answers)
                break
            except InputTooLongError:
                if not kept:
                    raise
                kept.remove(max(kept, key=lambda example: len(example.text)))
        return reading, kept

    async def scores(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Scores [rows, prompts, labels] of rows to learn from. The first row that fails stops it."""
        return _stack(await self._readings(texts), self.variants)

    async def content_free_scores(self) -> NDArray[np.float64]:
        """Scores [inputs, prompts, labels] of inputs that say nothing."""
        prompts = range(len(self.variants))
        return _stack(await together(self.ask(text, prompts) for text in CONTENT_FREE), self.variants)

    async def readable_scores(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """`scores`, unless the model mostly answers with something else than a label."""
        return _stack(await self.readable(texts), self.variants)

    async def readable(self, texts: Sequence[str]) -> list[list[Reading]]:
        """The readings [rows][prompts] behind `readable_scores`."""
        readings = await self._readings(texts)
        unread = [row for row in readings if max(reading.mass for reading in row) < READABLE_MASS]
        if len(unread) > len(readings) / 2:
            replies = list(dict.fromkeys(reading.said for row in unread for reading in row))[:5]
            raise ModelError(
                f"The model named none of the labels for {len(unread)} of {len(readings)} rows. It began its "
                f"replies with {replies}. Use an instruction-tuned model with thinking off, or plainer labels."
            )
        return readings

    async def _readings(self, texts: Sequence[str]) -> list[list[Reading]]:
        async def ask_row(row: int) -> list[Reading]:
            return await self.ask(texts[row], range(len(self.variants)), hide_self=True)

        window = self.window(len(self.variants))
        with naming_rows(texts):
            return all_or_raise(await for_each(len(texts), ask_row, window=window, stop_on_error=True))


def warn_of_dropped(kept: int, offered: int) -> None:
    """Tell the user if a prompt shows fewer examples than were meant for it."""
    if kept < offered:
        warnings.warn(
            f"Dropped {offered - kept} of a prompt's {offered} examples, whole, to fit the model's context. "
            "Use a smaller k or shorter examples to keep them all.",
            stacklevel=1,
        )


def _stack(readings: list[list[Reading]], variants: Sequence[Variant]) -> NDArray[np.float64]:
    scores = np.array([[reading.scores for reading in row] for row in readings], dtype=np.float64)
    return scores.reshape(len(readings), len(variants), len(variants[0].answers))
