"""The passages that an answer should rest on."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
from langchain_core.documents import Document

from langchain_bayespe.claims.splitting import sentences
from langchain_bayespe.errors import InputError
from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.task.inputs import to_text

# If this little is still too long for the model, the question or the answer is to blame.
SHORTEST_CHARS = 200

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{UNSPACED}]|[^\W\d_{UNSPACED}]+")
THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_STEM_CHARS = 5
_NUMBERS = {
    word: str(number)
    for number, word in enumerate("two three four five six seven eight nine ten eleven twelve".split(), 2)  # noqa: SIM905
}
# A word that a chosen sentence already has is worth this much of what it was.
_COVERED = 0.3


def words(text: str) -> list[str]:
    """Words cut to their stems, numbers as plain digits, and the single characters of unspaced scripts."""
    return [*map(_stem, _WORD.findall(THOUSANDS.sub("", text.casefold())))]


@lru_cache(maxsize=2**16)
def _stem(token: str) -> str:
    return token if token[0].isdigit() else _NUMBERS.get(token, token[:_STEM_CHARS])


def text_of(passage: Any) -> str:
    """With its title, where a Document has one."""
    if not isinstance(passage, Document):
        return str(passage)
    title = passage.metadata.get("title")
    return f"{title}\n{passage.page_content}" if isinstance(title, str) and title.strip() else passage.page_content


class Passages:
    """Texts or Documents, none of them blank, and their sentences."""

    def __init__(self, given: Any) -> None:
        listed = [given] if isinstance(given, str | Document | Mapping) else [] if given is None else given
        if not hasattr(listed, "__iter__"):
            raise InputError(f"Passages are texts or Documents; got a {type(given).__name__}.")
        passages = [to_text(each) if isinstance(each, Mapping) else each for each in listed]
        if others := [type(each).__name__ for each in passages if not isinstance(each, str | Document)]:
            raise InputError(f"Passages are texts or Documents; got a {others[0]}.")
        self.given: list[Any] = [each for each in passages if str(getattr(each, "page_content", each)).strip()]
        self.text = "\n\n".join(map(text_of, self.given))

    @cached_property
    def sentences(self) -> list[tuple[int, str]]:
        """Each with its passage's place. A very long one comes in parts."""
        return [
            (place, text[start : min(start + 2 * SHORTEST_CHARS, span.end)])
            for place, text in enumerate(map(text_of, self.given))
            for span in sentences(text)
            for start in range(span.start, span.end, 2 * SHORTEST_CHARS)
        ] or [(0, self.text)]

    @cached_property
    def _words(self) -> list[list[str]]:
        return [words(sentence) for _, sentence in self.sentences]

    @cached_property
    def sentences_with(self) -> dict[str, list[int]]:
        """By word."""
        index = defaultdict(list)
        for number, own in enumerate(self._words):
            for word in set(own):
                index[word].append(number)
        return dict(index)

    @cached_property
    def word_pairs(self) -> set[tuple[str, str]]:
        return set(pairwise(chain.from_iterable(self._words)))

    def overlaps(self, weights: Mapping[str, float]) -> Floats:
        """For each sentence, the weight of the words that it has."""
        found = np.zeros(len(self.sentences))
        for word, weight in weights.items():
            found[self.sentences_with.get(word, [])] += weight
        return found

    def closest(self, claim: str, question: str) -> Any:
        """The passage with the sentence that shares the rarest words with a claim. The question breaks ties."""
        return self.given[self.sentences[self._closest_sentence(claim, question)][0]]

    def relevance(self, claim: str, question: str) -> float:
        """The share of the question's words, weighed by rarity, that stand in that sentence."""
        weights = {word: math.log(1 + len(self.sentences)) for word in words(question)} | self._rarities(question)
        return float(self.overlaps(weights)[self._closest_sentence(claim, question)]) / (sum(weights.values()) or 1)

    def _closest_sentence(self, claim: str, question: str) -> int:
        return int((self.overlaps(self._rarities(claim)) + 0.1 * self.overlaps(self._rarities(question))).argmax())

    def narrowed(self, subject: str, chars: int) -> str:
        """The sentences that together cover most of a subject's words, in their order, up to about this length."""
        weights, chosen = self._rarities(subject), list[int]()
        places = np.array([place for place, _ in self.sentences])
        while chars > 0 and len(chosen) < len(places):
            own = self.overlaps(weights)
            # A sentence often names its subject only in the one before.
            worth = own + _COVERED * np.append(0, own[:-1] * (places[1:] == places[:-1]))
            worth[chosen] = -1
            chosen.append(best := int(worth.argmax()))
            chars -= len(self.sentences[best][1]) + 1
            weights |= {word: _COVERED * weights[word] for word in weights.keys() & self._words[best]}
        by_passage = groupby((self.sentences[number] for number in sorted(chosen)), key=lambda each: each[0])
        return "\n\n".join(" ".join(sentence for _, sentence in group) for _, group in by_passage)

    def _rarities(self, text: str) -> dict[str, float]:
        counts = {word: len(self.sentences_with.get(word, ())) for word in words(text)}
        return {word: math.log(1 + len(self.sentences) / count) for word, count in counts.items() if count}
