"""The token sequences that count as each label, and how their probabilities add up."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from langchain_bayespe.errors import ConfigurationError

Tokens = tuple[int, ...]

_SMALLEST_SHARE = 1e-7  # Below this, what longer labels leave of a short one is float32 rounding.


class Spellings:
    """A tree of label tokens. A stem is the start of a spelling, and costs the model one position."""

    def __init__(self, labels: tuple[str, ...], lead: str, tokenize: Callable[[str], Tokens]) -> None:
        written = _as_written(labels, lambda label: tokenize(lead + label))
        usual = [{tokenize(lead + text) for text in _usual_cases(label)} for label in labels]
        paid_for = _stems(tokens for spellings in usual for tokens in spellings)
        rare = [{tokenize(space + text) for space in ("", " ") for text in _cases(label)} for label in labels]
        free = [{tokens for tokens in spellings if tokens[:-1] in paid_for} for spellings in rare]

        self._label_count = len(labels)
        self._owners = _undisputed(free) | _undisputed(usual) | written
        self.next_tokens: dict[Tokens, list[int]] = {}
        """For each stem, in depth-first order, the tokens that may follow it."""
        for tokens in sorted(_stems(self._owners).union(self._owners) - {()}):
            self.next_tokens.setdefault(tokens[:-1], []).append(tokens[-1])
        self.depth = max(map(len, self.next_tokens), default=0)

    def scores(self, logprobs: Mapping[Tokens | int, list[float]]) -> tuple[float, ...]:
        """Each label's log-probability, given those of `next_tokens`."""
        reached: dict[Tokens, float] = {(): 0.0}
        for stem, next_tokens in self.next_tokens.items():
            for token, logprob in zip(next_tokens, logprobs[stem], strict=True):
                reached[*stem, token] = reached[stem] + logprob

        # "card" is only "card" where the model does not go on to "card lost".
        shares = dict.fromkeys(self._owners, 1.0)
        for tokens in self._owners:
            starts = (tokens[:end] for end in range(len(tokens) - 1, 0, -1))
            if shorter := next((start for start in starts if start in shares), None):
                shares[shorter] -= math.exp(reached[tokens] - reached[shorter])

        terms: list[list[float]] = [[] for _ in range(self._label_count)]
        for tokens, label in self._owners.items():
            terms[label].append(reached[tokens] + math.log(max(shares[tokens], _SMALLEST_SHARE)))
        return tuple(map(_log_sum_exp, terms))


def _usual_cases(label: str) -> set[str]:
    return {label, label[:1].upper() + label[1:], label.lower()}


def _cases(label: str) -> set[str]:
    return _usual_cases(label) | {label.upper(), label.title(), label.capitalize()}


def _stems(spellings: Iterable[Tokens]) -> set[Tokens]:
    return {tokens[:end] for tokens in spellings for end in range(len(tokens))}


def _as_written(labels: tuple[str, ...], tokenize: Callable[[str], Tokens]) -> dict[Tokens, int]:
    owners: dict[Tokens, int] = {}
    for index, label in enumerate(labels):
        tokens = tokenize(label)
        if not tokens:
            raise ConfigurationError(f"This model has no tokens for the label {label!r}. Rename it.")
        if owners.setdefault(tokens, index) != index:
            raise ConfigurationError(
                f"This model cannot tell the labels {labels[owners[tokens]]!r} and {label!r} apart: "
                "they have the same tokens. Rename them, or use a model that knows their script."
            )
    return owners


def _undisputed(spellings_by_label: list[set[Tokens]]) -> dict[Tokens, int]:
    """The spellings that only one label has, each with that label."""
    claims = defaultdict(list)
    for label, spellings in enumerate(spellings_by_label):
        for tokens in spellings:
            claims[tokens].append(label)
    return {tokens: labels[0] for tokens, labels in claims.items() if tokens and len(labels) == 1}


def _log_sum_exp(terms: list[float]) -> float:
    top = max(terms)
    return top + math.log(math.fsum(math.exp(term - top) for term in terms))
