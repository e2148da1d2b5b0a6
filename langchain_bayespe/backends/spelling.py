"""Which labels a partly written reply may still become."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from langchain_bayespe.task.labels import spelling_key

# What models write before a label: a closed think block, "Answer:", markdown and quotes.
_PREAMBLE = re.compile(
    r"\s*(<think>\s*(</think>)?)?([\s*_#`\"'\u201c\u300c(\[]*(the )?answer( is)?\b)?[\s*_#`\"'\u201c\u300c(\[:]*",
    re.IGNORECASE,
)
_BULLET = re.compile(r"[\s*>-]*")


class Match(NamedTuple):
    """How a reply stands to the labels."""

    key: str
    """The part of a label that is written so far."""

    open: tuple[int, ...]
    """Labels that start that way and go on."""

    complete: int | None
    """The label that is written in full."""

    at_word_end: bool
    """Whether the reply stops where a word of some label does."""


class Spellings:
    """Matches replies to labels whatever their case, spacing and decoration."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self._whole = {spelling_key(label): index for index, label in enumerate(labels)}
        self._starts: dict[str, tuple[int, ...]] = defaultdict(tuple)
        for key, index in self._whole.items():
            for length in range(len(key)):
                self._starts[key[:length]] += (index,)
        self._word_ends = {start for label in labels for start in accumulate(map(spelling_key, label.split()[:-1]))}
        self.match = lru_cache(maxsize=4096)(self._match)

    def _match(self, reply: str) -> Match | None:
        """`None` when the reply can't become any label."""
        # A label may itself look like decoration, so the reply is first tried as it is.
        stripped = reply[_skip(_PREAMBLE, reply) :]
        for text in (reply, stripped, stripped[_skip(_BULLET, stripped) :]):
            key = spelling_key(text)
            if key in self._starts or key in self._whole:
                whole = self._whole.get(key)
                return Match(key, self._starts.get(key, ()), whole, whole is not None or key in self._word_ends)
            if (label := self._leading_label(text)) is not None:
                return Match(key, (), label, at_word_end=True)
        return None

    def _leading_label(self, text: str) -> int | None:
        """The longest label that the text starts with, as whole words."""
        ends = [boundary.start() for boundary in re.finditer(r"\W", text[:200])]
        return next((self._whole[key] for end in ends[::-1] if (key := spelling_key(text[:end])) in self._whole), None)


def hides_the_labels(decoration: float, labels: float) -> bool:
    """Whether decoration leaves the labels so little probability that reading past it is worth a request."""
    return decoration > 5 * labels


def with_thinking_closed(token: str) -> str:
    """The token, followed at once by the end of the think block if it opens one."""
    return f"{token}\n\n</think>\n\n" if token.strip() == "<think>" else token


def _skip(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0


spellings = lru_cache(maxsize=64)(Spellings)
