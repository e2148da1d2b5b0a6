"""Each prompt's and member's part in one answer."""

import math
from dataclasses import dataclass
from typing import Any

from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.members import PROMPTS
from langchain_bayespe.ensemble.serving import predict
from langchain_bayespe.stats.policy import Rounds
from langchain_bayespe.task.answers import Gate
from langchain_bayespe.task.prediction import Prediction


@dataclass(frozen=True)
class Part:
    """What one prompt or member added to an answer."""

    member: str
    """`"prompts"`, another member's name, or `"baseline"`: the label mix and biases, which every input gets."""

    prompt: int | None
    """Which prompt, in the order of `render` and `weights`."""

    favours: Any
    """The label that it adds most to."""

    support: float
    """Its part in the log-odds of the likeliest label against the runner-up. It is negative if it argued against."""

    @property
    def name(self) -> str:
        return self.member if self.prompt is None else f"prompt {self.prompt}"


@dataclass(frozen=True)
class Explanation:
    """Why one label came out ahead of the next. Print it, or read its `parts`.

    Example:
        ```python
        [(part.name, part.support) for part in triage.explain("I was charged twice").parts]
        ```

    Attributes:
        prediction: What `invoke` gives.
        likeliest: The likeliest label.
        runner_up: The next.
        parts: The strongest first. Their support adds up to the log-odds. Prompts that were not asked have no part.
    """

    prediction: Prediction
    likeliest: Any
    runner_up: Any

    parts: tuple[Part, ...]

    def __str__(self) -> str:
        shares, reason = self.prediction["probabilities"], self.prediction["abstain_reason"]
        lines = [
            f"{self.likeliest} ({shares[self.likeliest]:.0%}) against {self.runner_up} ({shares[self.runner_up]:.0%})"
            + (f"; abstains: {reason}" if reason else "")
        ]
        lines += [f"  {part.name:<14}{part.support:+6.2f}  favours {part.favours}" for part in self.parts]
        return "\n".join(lines)


async def explain(ensemble: Ensemble, text: str, gate: Gate) -> Explanation:
    finished: list[Rounds] = []
    [prediction] = await predict(ensemble, [text], (), gate, finished.append)
    if isinstance(prediction, Exception):
        raise prediction
    labels, scores = ensemble.task.values, finished[0].parts()
    (likeliest, high), (runner_up, low), *_ = prediction["probabilities"].items()
    leads = {key: float(each[labels.index(likeliest)] - each[labels.index(runner_up)]) for key, each in scores.items()}
    # A mixture's parts are probabilities, and the default method holds a reserve back.
    scale = math.log(high / max(low, 1e-300)) / (sum(leads.values()) or 1.0)
    parts = (
        Part(
            member=key if isinstance(key, str) else PROMPTS,
            prompt=None if isinstance(key, str) else key,
            favours=labels[scores[key].argmax()],
            support=lead * scale,
        )
        for key, lead in leads.items()
        if ensemble.uses_scores or isinstance(key, str)
    )
    return Explanation(prediction, likeliest, runner_up, tuple(sorted(parts, key=lambda part: -abs(part.support))))
