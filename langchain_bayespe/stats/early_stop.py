"""When one more prompt is worth asking.

Further prompts can improve an answer roughly in proportion to its doubt, one minus its confidence.
So one number a stage says what stopping there costs, and a price per prompt turns it into a threshold.
"""

from collections.abc import Mapping

import numpy as np

from langchain_bayespe.stats.arrays import Floats

# The log loss, in nats, that one more prompt must be expected to remove.
_PRICE = 0.02
# Each round is a wait for the server, so rounds grow: a hard input takes few of them.
_GROWTH = 1.5


def regret_of(probabilities: Floats, final: Floats) -> float:
    """The log loss that stopping at `probabilities` adds to that of `final`, per unit of doubt.

    It compares predictions with predictions, which takes far fewer rows than comparing them with labels.
    """
    added_loss = (final * np.log(final / probabilities)).sum(axis=1).mean()
    doubt = 1 - probabilities.max(axis=1).mean()
    return float(added_loss / doubt)


def plan_stops(regrets: Mapping[int, float], n_labels: int) -> dict[int, float]:
    """From the regret at each number of prompts: where to pause, and the confidence that settles there."""
    stops: dict[int, float] = {}
    size = min(regrets)
    while True:
        nearest = max(size + 1, min(_GROWTH * size, max(regrets)))
        gains = {
            later: (regrets[size] - regret) / (later - size) for later, regret in regrets.items() if later >= nearest
        }
        best_gain = max(gains.values(), default=0.0)
        if best_gain * (1 - 1 / n_labels) <= _PRICE:  # Not even the most doubtful input would go on.
            return {**stops, size: 0.0}
        stops[size] = 1 - _PRICE / best_gain
        size = max(gains, key=gains.__getitem__)
