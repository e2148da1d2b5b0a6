"""Telling one model from another."""

import math
from collections.abc import Sequence

from langchain_bayespe.values import Value

Probe = tuple[tuple[str, float], ...]
"""The likeliest tokens after a fixed prompt, with their probabilities."""

# 16-bit weights move about 5% of a probe's probability, and hosted models more. Other weights move most of it.
_PROBE_TOLERANCE = 0.1
_HOSTED_PROBE_TOLERANCE = 0.35

_ABILITIES = {
    "masks": "server no longer takes a mask",
    "exact": "server no longer gives the labels' exact scores",
    "continues": "replies can no longer be continued",
}
_OPAQUE = {"endpoint": "endpoint or deployment is another", "options": "extra_body is another"}


class ModelIdentity(Value):
    """Everything known about a model that changes its scores."""

    name: str
    revision: str | None = None
    """`None` where the back end doesn't tell."""
    precision: str | None = None
    """`None` where the back end doesn't tell."""
    weights: str | None = None
    """A hash of the weights, where they are at hand. They may have been changed in memory."""
    endpoint: str | None = None
    """A hash of the address and deployment, where nothing else tells models apart."""
    top_tokens: int | None = None
    """The cap on listed tokens; `None` where there is none."""
    samples: int | None = None
    """Replies drawn for each prompt, for a model that gives no log-probabilities."""
    continues: bool = True
    """Whether the model can be given the start of its reply."""
    probes: tuple[Probe, ...] = ()
    """How it answers a few fixed prompts, where a server doesn't name its weights."""

    options: str = ""
    """A hash of the extra fields that the user has every request carry."""

    # How it is read. A fit keeps these, whatever the server comes to offer.
    reader: int = 2
    """The rules by which replies are read: those of format 1, or today's."""
    masks: bool = False
    """Whether labels that the cap hides are recovered by a request that allows only labels."""
    exact: bool = False
    """Whether a server is asked for the scores of the labels' own tokens."""
    template: tuple[tuple[str, ...], ...] = ()
    """What the chat template writes around one turn and around three, where we apply it for a server."""

    def read_as(self, fitted: "ModelIdentity | None") -> "ModelIdentity":
        """This model, to be read as it was for a fit."""
        if fitted is None:
            return self
        manner = {name: getattr(fitted, name) for name in _ABILITIES} | {"template": fitted.template or self.template}
        return (
            self
            if all(getattr(self, name) == value for name, value in manner.items())
            else self.model_copy(update=manner)
        )

    def differences(self, other: "ModelIdentity") -> list[str]:
        """How the other model is known to differ from this one."""
        if other is self:
            return []
        optional = ("revision", "precision", "weights", "endpoint")
        untold = {name for name in optional if not (getattr(self, name) and getattr(other, name))}
        # Revisions name the weights already, whichever library version hashed them.
        ignored = (
            untold | {"reader", "probes", "template", *_ABILITIES} | (set() if "revision" in untold else {"weights"})
        )
        found = [
            _OPAQUE.get(field, f"{field} is {theirs!r}, not {ours!r}")
            for (field, ours), (_, theirs) in zip(self, other, strict=True)
            if ours != theirs and field not in ignored
        ]
        if (self.top_tokens or math.inf) < (other.top_tokens or 0):
            found.append(f"cap can be lowered again with top_tokens={self.top_tokens}")
        found += [lost for name, lost in _ABILITIES.items() if getattr(self, name) > getattr(other, name)]
        return found if self.answers_like(other.probes) else [*found, "answers to fixed prompts are different"]

    def answers_like(self, probes: Sequence[Probe]) -> bool:
        """Whether these answers differ from its own by no more than noise does."""
        distances = [_distance(dict(ours), dict(theirs)) for ours, theirs in zip(self.probes, probes, strict=False)]
        return sum(distances) <= len(distances) * (_PROBE_TOLERANCE if self.continues else _HOSTED_PROBE_TOLERANCE)


def _distance(first: dict[str, float], second: dict[str, float]) -> float:
    """The share of the listed probability that has moved. An unlisted token is taken to be as near as it can be."""
    moved = 0.0
    for one, other in ((first, second), (second, first)):
        last = min(other.values(), default=0.0)
        moved += sum(max(probability - other.get(token, last), 0.0) for token, probability in one.items())
    return moved / (sum(first.values()) + sum(second.values()) or 1.0)
