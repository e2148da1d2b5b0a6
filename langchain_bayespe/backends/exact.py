"""Label scores from a model in this process."""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.spelling import hides_the_labels, spellings, with_thinking_closed
from langchain_bayespe.prompts.prompt import Prompt

_MAX_DECORATION_TOKENS = 3


class ExactBackend(Backend):
    """A model in this process, which gives the probability of any text."""

    @abstractmethod
    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        """Score each label, as written, as the continuation of the prompt."""

    async def score(self, prompt: Prompt, labels: tuple[str, ...], identity: ModelIdentity) -> Reading:
        """Score the labels, also after any markdown or think tag that the model would most likely write first."""
        total = last = await self.read(prompt, labels)
        decoration, weight = "", 1.0
        for _ in range(_MAX_DECORATION_TOKENS):
            decoration += with_thinking_closed(last.said)
            weight *= last.said_probability
            if (
                not hides_the_labels(weight, total.mass)
                or not (match := spellings(labels).match(decoration))
                or match.key
            ):
                break
            last = await self.read(replace(prompt, prefill=prompt.prefill + decoration, with_features=False), labels)
            scores = np.logaddexp(total.scores, np.add(last.scores, math.log(weight)))
            total = Reading(
                tuple(scores.tolist()),
                total.mass + weight * last.mass,
                decoration + last.said,
                total.calls + 1,
                usage=total.usage.plus(last.usage),
                hidden_states=total.hidden_states,
            )
        return total
