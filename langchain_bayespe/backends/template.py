"""A model's chat template, applied once to placeholders and then filled for each prompt."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from langchain_bayespe.errors import ModelError
from langchain_bayespe.prompts.prompt import Prompt

_SLOT = "BAYESPESLOT"

# Templates that write today's date would change the prompt under a certificate. This is Llama 3's own default.
DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"(today|current date)[^\n\d]{0,12}$", re.IGNORECASE)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE_FORMATS = {
    # May is spelt the same short and in full, so the day's month can't show which one a template uses.
    rf"\b\d\d? {_MONTH}[a-z]* \d{{4}}": "%d %b %Y",
    rf"\b{_MONTH}[a-z]* \d\d?, \d{{4}}": "%B %d, %Y",
    r"\b\d{4}-\d\d-\d\d\b": "%Y-%m-%d",
}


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
        *openings, _ = _without_the_date(templated_probe).split(_SLOT)
        if len(openings) != turns + 1:
            raise ModelError(
                f"The model's chat template drops or repeats messages (it gave {templated_probe!r}). "
                "Use a model whose template writes each message once."
            )
        if re.search(r"<think>\s*$", openings[-1]):
            openings[-1] += "\n</think>\n\n"
        if openings[-1].endswith("<|start|>assistant"):  # gpt-oss would choose its channel for thinking.
            openings[-1] += "<|channel|>final<|message|>"
        return cls(tuple(openings))

    @classmethod
    def learn_from_request(cls, templated_request: str, turns: int) -> Self:
        """The same from what it made of `probe(turns)` less the last message, with the start of a reply."""
        return cls.learn(templated_request + _SLOT, turns)

    @classmethod
    def kept(cls, template: Sequence[tuple[str, ...]], turns: int) -> Self:
        """For any number of turns, from the openings for one turn and for three."""
        if turns == 1:
            return cls(template[0])
        if len(template) < 2:
            raise ModelError("The model's chat template takes only one turn, so its prompts can't show examples.")
        first, *between, last = template[1]
        return cls((first, *between * (turns // 2), last))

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


async def learn_template(learn: Callable[[int], Awaitable[ChatTemplate]]) -> tuple[tuple[str, ...], ...]:
    """As `ModelIdentity.template` keeps it."""
    template = [(await learn(1)).openings]
    with suppress(ModelError):
        template.append((await learn(3)).openings)
    return tuple(template)


def _without_the_date(text: str) -> str:
    """Dates that a template always writes, such as its model's cut-off or a policy's start, stay."""
    for pattern, layout in _DATE_FORMATS.items():
        text = re.sub(pattern, partial(_pinned, layout=layout), text)
    return text


def _pinned(found: re.Match[str], layout: str) -> str:
    days = (datetime.now() + timedelta(offset) for offset in (-1, 0, 1))  # The server may be in another time zone.
    is_today = any(found[0] == day.strftime(layout) for day in days) or _TODAY.search(found.string, 0, found.start())
    return DATE.strftime(layout) if is_today else found[0]
