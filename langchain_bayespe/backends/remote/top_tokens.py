"""Label scores from a server's top tokens.

A token that tells a label from the others counts for that label. Where labels still share the reply
so far, the server is asked to continue it, as long as that branch is likely enough to matter.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.backends.remote.tokens import Position, probabilities
from langchain_bayespe.backends.spelling import Match, hides_the_labels, spellings, with_thinking_closed
from langchain_bayespe.running.loop import together

Ask = Callable[[str], Awaitable[list[Position]]]

_WORTH_FOLLOWING = 0.05
_NEGLIGIBLE = 1e-3
# With few labels on a server that has no cap, a branch matters once it could move any label's score by this.
_THOROUGH_ERROR = 0.004
_THOROUGH_LABELS = 10
_UNCAPPED = 100
_MAX_CALLS = 12
_MAX_DEPTH = 24
# Fewer letters than this may as well start another word: "the" is no evidence for "theft".
_TELLING_LETTERS = 4
# Prose and refusals start with these, so they are no evidence for "I need a refund" either.
_PROSE = {"a", "an", "as", "i", "in", "it", "my", "sorry", "that", "the", "there", "this", "to", "we", "you"}
# An unlisted label typically lies about two nats below the last of five tokens, and closer to the last of more.
_BELOW_THE_FIFTH = 0.15
_FLOOR = 1e-30


class _Branch(NamedTuple):
    reply: str
    match: Match
    probability: float


async def read_top_tokens(ask: Ask, labels: tuple[str, ...], *, lead: str, model: ModelIdentity) -> Reading:
    """Score the labels. `ask(reply)` gives the positions after a reply; `lead` stands before a label."""
    thorough = model.continues and (model.top_tokens or 0) >= _UNCAPPED and len(labels) <= _THOROUGH_LABELS
    tally = _Tally(labels, lead if model.continues else None, thorough=thorough)
    known: dict[str, Position] = {}
    calls = 0

    async def learn(reply: str) -> None:
        nonlocal calls
        calls += 1
        for position in await ask(reply) or [Position("", [])]:
            known.setdefault(reply, position)
            reply += position.token

    await learn("")
    said = "".join(position.token for position in known.values())
    branches = [_Branch("", Match("", tuple(range(len(labels))), None, at_word_end=False), 1.0)]
    unfollowed: list[_Branch] = []
    for _ in range(_MAX_DEPTH):
        if model.continues:
            wanted = [branch.reply for branch in tally.worth_following(branches) if branch.reply not in known]
            await together(map(learn, wanted[: _MAX_CALLS - calls]))
        unfollowed += [branch for branch in branches if branch.reply not in known]
        branches = [
            child for branch in branches if branch.reply in known for child in tally.add(branch, known[branch.reply])
        ]
        if not branches:
            break
        branches.sort(key=lambda branch: -branch.probability)
    return Reading(tally.scores(unfollowed + branches), min(sum(tally.seen), 1.0), said, calls)


class _Tally:
    """The probability that each label was seen to get, and what it may have got unseen."""

    def __init__(self, labels: tuple[str, ...], lead: str | None, *, thorough: bool) -> None:
        self._match = spellings(labels).match
        self._lead = lead
        self._thorough = thorough
        self.seen = [0.0] * len(labels)
        self._unseen = [0.0] * len(labels)

    def worth_following(self, branches: list[_Branch]) -> list[_Branch]:
        """The branches that are likely enough to spend a request on."""
        on_labels = sum(self.seen) + sum(branch.probability for branch in branches if branch.match.key)

        def matters(branch: _Branch) -> bool:
            if not branch.match.key:
                return hides_the_labels(branch.probability, on_labels)
            if self._thorough:
                return branch.probability >= _THOROUGH_ERROR * min(self.seen[at] for at in _candidates(branch.match))
            return branch.probability >= max(_WORTH_FOLLOWING * on_labels, _NEGLIGIBLE)

        return list(filter(matters, branches))

    def _decided(self, match: Match) -> int | None:
        """The label that the reply has settled on."""
        first, *others = _candidates(match)
        telling = match.at_word_end or len(match.key) >= _TELLING_LETTERS or not match.key.isascii()
        telling &= match.key not in _PROSE
        return first if not others and (match.complete is not None or (telling and not self._thorough)) else None

    def add(self, branch: _Branch, position: Position) -> list[_Branch]:
        """Share out a branch by its next tokens. Returns the branches that are still open."""
        listed = probabilities(position, first=not branch.reply)
        shares: dict[str, float] = defaultdict(float)
        for token, probability in listed:
            shares[self._extend(branch, token)] += probability * branch.probability
        children = []
        for reply, probability in shares.items():
            if reply != branch.reply and (match := self._match(reply)):
                children.append(_Branch(reply, match, probability))
            elif branch.match.complete is not None:
                self.seen[branch.match.complete] += probability

        still_open, likeliest = [], next(iter(shares))
        named: set[int] = set()
        for child in children:
            # Decoration is stepped over only where it is the likeliest token, as on every back end.
            if _is_other_word(child, children) or (not child.match.key and child.reply != likeliest):
                continue
            if child.match.key:
                named.update(_candidates(child.match))
            if (label := self._decided(child.match)) is None:
                still_open.append(child)
            else:
                self.seen[label] += child.probability
        self._bound([label for label in branch.match.open if label not in named], branch, listed)
        return still_open

    def _bound(self, missing: list[int], branch: _Branch, listed: list[tuple[str, float]]) -> None:
        """An unlisted label is less likely than the last listed token, and together they fit in the rest."""
        last, complete = listed[-1][1], branch.match.complete
        # Rounding can leave nothing over, which would make every missing label impossible.
        rest = max(1 - sum(probability for _, probability in listed), min(last, 1e-7))
        below = _BELOW_THE_FIFTH ** min(5 / len(listed), 1)
        each = min(below * last, rest / max(len(missing) + (complete is not None), 1))
        for label in missing:
            self._unseen[label] += branch.probability * each
        if complete is not None:  # Whatever doesn't go on to a longer label ends this one.
            self.seen[complete] += branch.probability * (rest - each * len(missing))

    def _extend(self, branch: _Branch, token: str) -> str:
        """The reply with one more token, as it would be sent back to the server."""
        if self._lead is None:
            return branch.reply + token
        if token[:1].isalpha():
            # SentencePiece tokens arrive without their leading space.
            if not branch.reply:
                return self._lead + token
            if branch.match.at_word_end and branch.reply[-1].isalnum() and branch.match.complete is None:
                return f"{branch.reply} {token}"
        return branch.reply + with_thinking_closed(token)

    def _may_be_another_word(self, match: Match) -> bool:
        # Where a reply can't be continued, even the likely starts of labels go unfollowed.
        return not match.at_word_end and (self._lead is not None or match.key in _PROSE)

    def scores(self, unfollowed: list[_Branch]) -> tuple[float, ...]:
        """Log-probabilities, with each unfollowed branch shared like those that were followed."""
        known = [seen + unseen for seen, unseen in zip(self.seen, self._unseen, strict=True)]
        totals = known.copy()
        for branch in unfollowed:
            if branch.match.key:
                weights = {label: known[label] + _FLOOR for label in _candidates(branch.match)}
                weight, probability = sum(weights.values()), branch.probability
                if self._may_be_another_word(branch.match) and any(known[label] for label in weights):
                    probability = min(probability, weight)
                for label in weights:
                    totals[label] += probability * weights[label] / weight
        return tuple(math.log(max(total, _FLOOR)) for total in totals)


def _candidates(match: Match) -> tuple[int, ...]:
    return match.open if match.complete is None else (*match.open, match.complete)


def _is_other_word(fragment: _Branch, siblings: list[_Branch]) -> bool:
    """Whether the start of a word is listed beside the whole word, which is how the model would write it."""
    if fragment.match.at_word_end or not fragment.match.key.isalpha():
        return False
    words = (each for each in siblings if each.match.at_word_end and each.reply.startswith(fragment.reply))
    return set(fragment.match.open) <= {label for word in words for label in _candidates(word.match)}
