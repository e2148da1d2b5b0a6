"""Putting an input to the ensemble's prompts."""

import asyncio
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from langchain_bayespe.backends.connection import Scorer
from langchain_bayespe.backends.reading import READABLE_MASS, Reading
from langchain_bayespe.ensemble.members.base import PromptedMember
from langchain_bayespe.ensemble.recording import Recording
from langchain_bayespe.errors import InputTooLongError, ModelError
from langchain_bayespe.prompts.demonstrations import Demonstrations
from langchain_bayespe.prompts.variants import Example, Variant
from langchain_bayespe.running.bulk import for_each
from langchain_bayespe.running.loop import together
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.stats.features import Features, Vectors
from langchain_bayespe.task.inputs import CONTENT_FREE, text_id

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
        own = text_id(text) if hide_self else None

        def usable(examples: list[Example]) -> list[Example]:
            return [example for example in examples if not own or text_id(example.text) != own]

        if self.select is None:
            return [usable(self.demonstrations.shown_by(prompt)) for prompt in prompts]
        # The best match goes last, next to the input, and each further prompt turns the order by one.
        picked = usable(self.select(text))[: self.demonstrations.k][::-1]
        turns = (prompt % max(len(picked), 1) for prompt in prompts)
        return [picked[turn:] + picked[:turn] for turn in turns]


@dataclass(frozen=True)
class Prompter:
    """One model and the prompts to ask it."""

    scorer: Scorer
    variants: Sequence[Variant]
    examples: Examples

    capacity: int | None
    """As `Backend.capacity`."""

    n_labels: int

    members: Mapping[str, PromptedMember]
    """Those that want features from the first prompt."""

    uses_scores: bool

    def window(self, prompts: int) -> int:
        """How many inputs keep the model busy, at this many prompts each. More only lengthen garbage collection."""
        if self.capacity is None:
            return 128
        # A long input that all prompts share is sent with one of them first.
        at_once = 1 if self._input_first else max(prompts, 1)
        return max(int(self.capacity * min(3 / at_once, 2)), 32)

    @property
    def _input_first(self) -> bool:
        return not any(variant.before for variant in self.variants)

    async def ask(self, text: str, prompts: Sequence[int], *, hide_self: bool = False) -> list[Reading]:
        """What each of these prompts says about the input, all asked at once."""
        if self.examples.select and prompts:
            shown = await asyncio.to_thread(self.examples.for_input, text, prompts, hide_self=hide_self)
        else:
            shown = self.examples.for_input(text, prompts, hide_self=hide_self)
        jobs = list(zip(prompts, shown, strict=True))
        first = 1 if self._fills_prefix_cache(text) else 0
        readings = []
        for group in filter(None, (jobs[:first], jobs[first:])):
            readings += await together(
                self.read(self.variants[prompt], text, examples, with_features=bool(self.members) and prompt == 0)
                for prompt, examples in group
            )
        for (_, kept), examples in zip(readings, shown, strict=True):
            warn_of_dropped(len(kept), len(examples))
        silent = (0.0,) * self.n_labels
        return [
            reading if self.uses_scores else replace(reading, scores=silent, bounds=(), mass=1.0)
            for reading, _ in readings
        ]

    def features(self, first: Reading) -> dict[str, Vectors]:
        """Each member's one row, from the first prompt's reading."""
        return {name: member.features(first) for name, member in self.members.items()}

    def _fills_prefix_cache(self, text: str) -> bool:
        return len(text) > _LONG_INPUT_CHARS and self._input_first and self.capacity is not None

    async def read(
        self, variant: Variant, text: str, examples: Sequence[Example], *, with_features: bool = False
    ) -> tuple[Reading, list[Example]]:
        """One prompt's reading, and the examples that fitted. The longest are dropped first."""
        kept = list(examples)
        while True:
            prompt = variant.render(text, kept, with_features=with_features)
            if self.scorer.identity.masks and variant in self.variants:
                prompt = replace(prompt, place=(self.variants.index(variant), len(self.variants)))
            try:
                reading = await self.scorer.read(prompt, variant.answers)
                break
            except InputTooLongError:
                if not kept:
                    raise
                kept.remove(max(kept, key=lambda example: len(example.text)))
        return reading, kept

    async def record(self, texts: Sequence[str], *, readable: bool = True) -> Recording:
        """Ask every prompt about rows to learn from. The first row that fails stops it.

        With `readable`, it raises if the model mostly answers with something else than a label.
        """
        prompts = range(len(self.variants))
        recording = Recording.empty(len(texts), len(prompts), self.n_labels)
        features: dict[str, Features] = {}
        unread: dict[int, list[str]] = {}

        async def ask_row(row: int) -> None:
            readings = await self.ask(texts[row], prompts, hide_self=True)
            recording.write(row, prompts, readings)
            for name, vector in self.features(readings[0]).items() if readings else ():
                if name not in features:
                    features[name] = Features(
                        np.empty((len(texts), vector.shape[1]), vector.dtype), None, self.members[name].traits
                    )
                features[name].rows[row] = vector
            if max((reading.mass for reading in readings), default=1) < READABLE_MASS:
                unread[row] = [reading.said for reading in readings]

        async with self.scorer:
            await for_each(len(texts), ask_row, window=self.window(len(prompts)), stop_on_error=True)
        if readable and len(unread) > len(texts) / 2:
            replies = list(dict.fromkeys(said for row in sorted(unread) for said in unread[row]))[:5]
            raise ModelError(
                f"The model named none of the labels for {len(unread)} of {len(texts)} rows. It began its "
                f"replies with {replies}. Use an instruction-tuned model with thinking off, or plainer labels."
            )
        return replace(recording, members=features)

    async def content_free_scores(self) -> Floats:
        """Scores [inputs, prompts, labels] of inputs that say nothing."""
        async with self.scorer:
            readings = await together(self.ask(text, range(len(self.variants))) for text in CONTENT_FREE)
        return np.array([[reading.scores for reading in row] for row in readings])


def warn_of_dropped(kept: int, offered: int) -> None:
    """Tell the user if a prompt shows fewer examples than were meant for it."""
    if kept < offered:
        warnings.warn(
            f"Dropped {offered - kept} of a prompt's {offered} examples, whole, to fit the model's context. "
            "Use a smaller k or shorter examples to keep them all.",
            stacklevel=1,
        )
