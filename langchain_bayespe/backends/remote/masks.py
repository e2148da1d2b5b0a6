"""Recovering the labels that a cap on top tokens hides, by a second request that allows only labels."""

import math
import re
from functools import lru_cache
from statistics import median
from typing import NamedTuple

from langchain_bayespe.errors import ModelError

# A server compiles a mask once, and serves nobody meanwhile: some seconds at this size.
_MOST_WORDS = 200
_MOST_SHARES = 5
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


@lru_cache(maxsize=256)
def mask_for(labels: tuple[str, ...], lead: str, cap: int, place: tuple[int, int] = (0, 1)) -> Mask | None:
    """The mask of the prompt at this `Prompt.place`. It is the same for all inputs, since servers keep only a few.

    The masked list has the same cap, so labels that it can't hold are shared out among the prompts.
    """
    firsts = {
        index: word for index, label in enumerate(labels) for word in label.split()[:1] if _PLAIN_WORD.fullmatch(word)
    }
    words = sorted(set(firsts.values()))
    shares = max(min(math.ceil(len(words) / cap), place[1], _MOST_SHARES), 1)
    own = tuple(words[place[0] % shares :: shares])
    covered = frozenset(index for index, word in firsts.items() if word in own)
    return Mask(lead, own, covered) if 0 < len(own) <= _MOST_WORDS else None
