"""Label scores from a model in this process."""

import math
from dataclasses import replace

import numpy as np

from langchain_bayespe.backends.base import ExactBackend, Reading
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.scoring.spelling import hides_the_labels, spellings, with_thinking_closed

_MAX_DECORATION_TOKENS = 3


async def read_exact(backend: ExactBackend, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
    """Score the labels, also after any markdown or think tag that the model would most likely write first."""
    total = last = await backend.read(prompt, labels)
    decoration, weight = "", 1.0
    for _ in range(_MAX_DECORATION_TOKENS):
        decoration += with_thinking_closed(last.said)
        weight *= last.said_probability
        if not hides_the_labels(weight, total.mass) or not (match := spellings(labels).match(decoration)) or match.key:
            break
        last = await backend.read(replace(prompt, prefill=prompt.prefill + decoration), labels)
        scores = np.logaddexp(total.scores, np.add(last.scores, math.log(weight)))
        total = Reading(
            tuple(scores.tolist()), total.mass + weight * last.mass, decoration + last.said, total.calls + 1
        )
    return total
