"""What inputs that the model would go on from in the same words were labelled."""

import math
import zlib

import numpy as np

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.ensemble.members.base import PromptedMember
from langchain_bayespe.stats.features import Traits, Vectors
from langchain_bayespe.stats.stacking import Belief

# Saved fits depend on it.
_DIMENSIONS = 1024


class TopTokens(PromptedMember):
    """Each listed token's log-probability above the last one's. Tokens may echo an input, so they are hashed."""

    name = "top_tokens"
    needs = "a server that lists log-probabilities"
    traits = Traits(Belief(0.3, 0.4), prompted=True, knows_meaning=False)

    def features(self, reading: Reading) -> Vectors:
        features, (_, last) = np.zeros((1, _DIMENSIONS), dtype=np.float32), reading.top_tokens[-1]
        for token, probability in reading.top_tokens:
            features[0, zlib.crc32(token.encode(errors="replace")) % _DIMENSIONS] += math.log(probability / last)
        return features
