"""Label scores from sampled replies, for a model that gives no log-probabilities."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.spelling import spellings
from langchain_bayespe.task.labels import spelling_key

_MAX_CHARS = 400
_FINAL_ANSWER = re.compile(r"\b(?:answer|label|option|choice)(?: is| would be)?\W*$", re.IGNORECASE)
_NEGATED = re.compile(r"(?:\bnot|n't|\bthan|\bnor|\bneither)(?: an?| the)?\W*$", re.IGNORECASE)
_GOES_ON_AS_PROSE = re.compile(r"(?:'\w| +(?!(?:is|was|seems|because|since|as|or|and)\b)[a-z])")


def read_sample(reply: str, labels: tuple[str, ...], reader: int) -> Reading:
    """One reply as a vote: a score of 1 for the label that it gives, and 0 for the others."""
    answer = re.sub(r"(?s)^.*</think>", "", reply).strip()
    if reader == 1:
        given = (match := spellings(labels).match(answer[:200])) and match.complete
    else:
        given = None if "<think>" in answer else _label_given(answer[:_MAX_CHARS], labels)
    votes = tuple(float(given == label) for label in range(len(labels)))
    return Reading(votes, mass=sum(votes), said=answer[:80])


def _label_given(answer: str, labels: tuple[str, ...]) -> int | None:
    """The label that is called the answer, or starts the reply, or is the only one named."""
    index = {spelling_key(label): place for place, label in enumerate(labels)}
    first, named, weakly = list[int](), list[int](), list[int]()
    for found in _mentions(labels).finditer(answer):
        before, key = answer[: found.start()], spelling_key(found[0])
        if key not in index or _NEGATED.search(before):
            continue
        # "A good fit" and "no doubt" are prose, though "A" and "no" may be labels.
        if _GOES_ON_AS_PROSE.match(answer, found.end()) and (len(key) == 1 or key == "no"):
            weakly += [index[key]] * (len(key) > 1)
        elif _FINAL_ANSWER.search(before):
            return index[key]
        else:
            (named if re.search(r"\w", before) else first).append(index[key])
    if len(distinct := set(first or named or weakly)) == 1:
        return distinct.pop()
    match = spellings(labels).match(answer)
    return match.complete if match and match.key in index else None


@lru_cache(maxsize=64)
def _mentions(labels: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted(labels, key=len, reverse=True)
    options = "|".join(r"[\s_]+".join(map(re.escape, label.split())) for label in longest_first)
    return re.compile(rf"(?<![A-Za-z0-9'])(?:{options})(?![A-Za-z0-9])", re.IGNORECASE)


def count_votes(samples: Sequence[Reading]) -> Reading:
    """Vote shares, smoothed by one more vote spread over all labels, so that none is ever certain."""
    counts = [sum(votes) for votes in zip(*(sample.scores for sample in samples), strict=True)]
    scores = tuple(math.log((count + 1 / len(counts)) / (len(samples) + 1)) for count in counts)
    return Reading(scores, sum(counts) / len(samples), samples[0].said, calls=len(samples))
