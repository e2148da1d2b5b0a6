"""A model's chat template, applied once to placeholders and then filled for each prompt."""

import re
from dataclasses import dataclass
from typing import Self

from langchain_bayespe.errors import ModelError
from langchain_bayespe.prompts.prompt import Prompt

_SLOT = "BAYESPESLOT"


@dataclass(frozen=True, slots=True)
class ChatTemplate:
    """The text that a model's template puts before each turn, and before the reply."""

    openings: tuple[str, ...]

    @staticmethod
    def probe(turns: int) -> list[dict[str, str]]:
        """Messages to run through the real template.

        They end in an assistant turn, which reasoning templates write with thinking already closed.
        """
        return [*Prompt((_SLOT,) * turns, "").messages, {"role": "assistant", "content": _SLOT}]

    @classmethod
    def learn(cls, templated_probe: str, turns: int) -> Self:
        """Read the template off what it made of `probe(turns)`."""
        *openings, _ = templated_probe.split(_SLOT)
        if len(openings) != turns + 1:
            raise ModelError(
                f"The model's chat template drops or repeats messages (it gave {templated_probe!r}). "
                "Use a model whose template writes each message once."
            )
        if re.search(r"<think>\s*$", openings[-1]):
            openings[-1] += "\n</think>\n\n"
        return cls(tuple(openings))

    @classmethod
    def plain(cls, turns: int) -> Self:
        """For a model with no chat template."""
        return cls(("", *["\n\n"] * turns))

    def fill(self, prompt: Prompt) -> str:
        """The exact text that the model reads."""
        parts = zip(self.openings, (*prompt.turns, prompt.prefill), strict=True)
        return "".join(opening + content for opening, content in parts)

    def fixed_chars(self, prompt: Prompt) -> int:
        """How much of `fill(prompt)` is the same for every input."""
        return sum(map(len, (*self.openings[:-1], *prompt.turns[:-1]))) + prompt.fixed_chars
