"""Recovering the labels that a cap on top tokens hides, by a second request that allows only labels."""

import re
from functools import lru_cache
from statistics import median
from typing import NamedTuple

from langchain_bayespe.errors import ModelError

# A server compiles a mask once, and serves nobody meanwhile: some seconds at this size.
_MOST_WORDS = 200
_PLAIN_WORD = re.compile(r"[!-~]{1,40}")

Listed = list[tuple[str, float]]


class Mask(NamedTuple):
    """Allows the first word of each label, as it is written."""

    lead: str
    words: tuple[str, ...]

    covered: frozenset[int]
    """The labels that it allows."""

    @property
    def regex(self) -> str:
        """A malformed one would fail other people's requests too, so it is only escaped ASCII in one alternation."""
        return f"{self.lead}({'|'.join(map(re.escape, self.words))})"

    def is_honoured(self, listed: Listed) -> bool:
        """A server that can't mask may accept one all the same, and only its tokens show that."""
        return all(any(word.startswith(token.strip()) for word in self.words) for token, _ in listed)

    def recover(self, listed: Listed, masked: Listed) -> Listed:
        """The masked tokens that the plain list lacks, at the probabilities that they have without the mask."""
        if not self.is_honoured(masked):
            raise ModelError("The server has stopped applying masks to its top tokens. Restore it, or fit again.")
        plain = dict(listed)
        # A token in both lists shows how much probability the mask allowed. Without one, its best is below our last.
        ratios = [plain[token] / probability for token, probability in masked if token in plain]
        allowed = median(ratios) if ratios else min(listed[-1][1] / masked[0][1], 1 - sum(plain.values())) / 2
        return [(token, probability * max(allowed, 1e-9)) for token, probability in masked if token not in plain]


PROBE = Mask(" ", ("cat", "dog"), frozenset())


@lru_cache(maxsize=64)
def mask_for(labels: tuple[str, ...], lead: str) -> Mask | None:
    """One for each set of labels, in whatever order, since servers keep only a few."""
    firsts = {
        index: word for index, label in enumerate(labels) for word in label.split()[:1] if _PLAIN_WORD.fullmatch(word)
    }
    words = tuple(sorted(set(firsts.values())))
    return Mask(lead, words, frozenset(firsts)) if 0 < len(words) <= _MOST_WORDS else None
