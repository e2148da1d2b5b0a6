"""Label scores from sampled replies, for a model that gives no log-probabilities."""

import math
import re
from collections.abc import Sequence

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.spelling import spellings


def read_sample(reply: str, labels: tuple[str, ...]) -> Reading:
    """One reply as a vote: a score of 1 for the label that it starts with, and 0 for the others."""
    answer = re.sub(r"(?s)^.*</think>", "", reply).strip()
    match = spellings(labels).match(answer[:200])
    votes = tuple(float(match is not None and match.complete == label) for label in range(len(labels)))
    return Reading(votes, mass=sum(votes), said=answer[:80])


def count_votes(samples: Sequence[Reading]) -> Reading:
    """Vote shares, smoothed by one more vote spread over all labels, so that none is ever certain."""
    counts = [sum(votes) for votes in zip(*(sample.scores for sample in samples), strict=True)]
    scores = tuple(math.log((count + 1 / len(counts)) / (len(samples) + 1)) for count in counts)
    return Reading(scores, sum(counts) / len(samples), samples[0].said, calls=len(samples))
