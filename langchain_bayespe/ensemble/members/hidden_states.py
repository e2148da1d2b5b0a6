"""What inputs that the model thinks alike about were labelled."""

import numpy as np

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.ensemble.members.base import PromptedMember
from langchain_bayespe.stats.features import Traits, Vectors


class HiddenStates(PromptedMember):
    """From the forward pass that is made anyway."""

    name = "hidden_states"
    needs = "a Transformers model"
    traits = Traits(penalty=1.0, standardised=True, prompted=True, knows_meaning=False, judges_familiarity=2)

    def features(self, reading: Reading) -> Vectors:
        return np.frombuffer(reading.hidden_states, dtype=np.float16)[None]
