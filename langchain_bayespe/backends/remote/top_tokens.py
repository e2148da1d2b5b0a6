"""Label scores from a server's top tokens.

A token that tells a label from the others counts for that label. Where labels still share the reply
so far, the server is asked to continue it, as long as that branch is likely enough to matter.
"""

import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from langchain_bayespe.backends.reading import Reading, Usage
from langchain_bayespe.backends.remote.masks import Listed, Mask, mask_for
from langchain_bayespe.backends.remote.tokens import Position, Question, Reply, probabilities
from langchain_bayespe.backends.spelling import Match, hides_the_labels, spellings, with_thinking_closed
from langchain_bayespe.running.loop import together

Ask = Callable[[Question], Awaitable[Reply]]

_WORTH_FOLLOWING = 0.05
_WORTH_FOLLOWING_UNCAPPED = 0.01
# Where masks list the labels' words, what is left of their first letters is mostly the start of prose.
_WORTH_FOLLOWING_FRAGMENTS = 0.5
_WORTH_MASKING = 0.002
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


async def read_top_tokens(ask: Ask, question: Question) -> Reading:
    """Score the question's labels."""
    model, tally = question.model, _Tally(question)
    known: dict[str, Position] = {}
    calls, usage = 0, Usage()

    async def request(**changes: Any) -> list[Position]:
        nonlocal calls, usage
        calls += 1
        positions, used = await ask(question._replace(**changes))
        usage = usage.plus(used)
        return positions or [Position("", [])]

    async def learn(reply: str) -> None:
        for position in await request(reply=reply):
            known.setdefault(reply, position)
            reply += position.token

    await learn("")
    said = "".join(position.token for position in known.values())
    root = _Branch("", Match("", tuple(range(len(question.labels))), None, at_word_end=False), 1.0)
    # Servers that answer the probes with several tokens may list just one when they are sure.
    lists_several = model.reader > 1 and any(len(probe) > 1 for probe in model.probes)
    listed = probabilities(known[""], first=not lists_several, raw=model.reader > 1)
    prompt = question.prompt
    mask = mask_for(question.labels, prompt.label_lead, model.top_tokens or 1, prompt.place) if model.masks else None
    if mask and tally.hides_what_matters(listed, mask):
        masked = probabilities((await request(mask=mask.regex))[0], first=False)
        branches = tally.add(root, listed, mask, mask.recover(listed, masked))
    else:
        branches = tally.add(root, listed)
    unfollowed: list[_Branch] = []
    for _ in range(_MAX_DEPTH - 1):
        if not branches:
            break
        branches.sort(key=lambda branch: -branch.probability)
        if model.continues:
            wanted = [branch.reply for branch in tally.worth_following(branches) if branch.reply not in known]
            await together(map(learn, wanted[: tally.most_calls - calls]))
        unfollowed += [branch for branch in branches if branch.reply not in known]
        followed = ((branch, known[branch.reply]) for branch in branches if branch.reply in known)
        branches = [
            child
            for branch, next_ in followed
            for child in tally.add(branch, probabilities(next_, first=False, raw=model.reader > 1))
        ]
    scores = tally.scores(unfollowed + branches)
    mass, top = min(sum(tally.seen), 1.0), tuple(listed) if prompt.with_features else ()
    return Reading(scores, mass, said, calls, bounds=tally.bounds(scores), usage=usage, top_tokens=top)


class _Tally:
    """The probability that each label was seen to get, and what it may have got unseen."""

    def __init__(self, question: Question) -> None:
        model, labels = question.model, question.labels
        self._match = spellings(labels).match
        self._lead = question.prompt.label_lead if model.continues else None
        self._input = question.prompt.input
        uncapped = model.continues and (model.top_tokens or 0) >= _UNCAPPED
        self._masks = model.masks and not uncapped
        self._thorough = uncapped and len(labels) <= _THOROUGH_LABELS
        # A certificate of format 1 was earned under rules that trusted fragments, and holds only under those.
        self._trusts_fragments = model.reader == 1
        self._follows_starts = self._thorough or (uncapped and not self._trusts_fragments)
        self.most_calls = _MAX_CALLS if self._trusts_fragments or not uncapped else 2 * _MAX_CALLS
        self.seen = [0.0] * len(labels)
        self._unseen = [0.0] * len(labels)
        self._at_most: dict[int, float] = {}

    def hides_what_matters(self, listed: Listed, mask: Mask) -> bool:
        """Whether an unlisted label could have a share of the labels' probability that is worth a request."""
        named, on_labels = set[int](), 0.0
        for token, probability in listed:
            if (match := self._match(token)) and match.key and self._is_telling(match):
                named.update(_candidates(match))
                on_labels += probability
        hidden = min(listed[-1][1], 1 - sum(probability for _, probability in listed))
        return bool(mask.covered - named) and hidden > _WORTH_MASKING * on_labels

    def worth_following(self, branches: list[_Branch]) -> list[_Branch]:
        """The branches that are likely enough to spend a request on."""
        on_labels = sum(self.seen) + sum(branch.probability for branch in branches if branch.match.key)

        def matters(branch: _Branch) -> bool:
            if not branch.match.key:
                return hides_the_labels(branch.probability, on_labels)
            if self._masks and not self._is_telling(branch.match):
                return branch.probability >= _WORTH_FOLLOWING_FRAGMENTS * on_labels
            if self._thorough:
                return branch.probability >= _THOROUGH_ERROR * min(self.seen[at] for at in _candidates(branch.match))
            if self._follows_starts:
                return branch.probability >= _WORTH_FOLLOWING_UNCAPPED * on_labels
            return branch.probability >= max(_WORTH_FOLLOWING * on_labels, _NEGLIGIBLE)

        return list(filter(matters, branches))

    def _is_telling(self, match: Match) -> bool:
        """Whether the reply so far is unlikely to be the start of another word."""
        long_enough = len(match.key) >= _TELLING_LETTERS or not match.key.isascii()
        return (match.at_word_end or (long_enough and not self._echoes_the_input(match))) and match.key not in _PROSE

    def _echoes_the_input(self, match: Match) -> bool:
        """After "Police arrested two men", "Pol" is no evidence for politics."""
        if self._trusts_fragments or match.at_word_end or not match.key.isascii():
            return False
        words = re.findall(rf"\b{re.escape(match.key)}\w*", self._input, re.IGNORECASE)
        return any(not (whole := self._match(word)) or not whole.at_word_end for word in words)

    def _decided(self, match: Match) -> int | None:
        """The label that the reply has settled on."""
        first, *others = _candidates(match)
        settled = match.complete is not None or (not self._follows_starts and self._is_telling(match))
        return first if not others and settled else None

    def add(
        self, branch: _Branch, listed: Listed, mask: Mask | None = None, recovered: Sequence[tuple[str, float]] = ()
    ) -> list[_Branch]:
        """Share out a branch by its next tokens, listed or recovered. Returns the branches still open."""
        shares: dict[str, float] = defaultdict(float)
        for token, probability in (*listed, *recovered):
            shares[self._extend(branch, token)] += probability * branch.probability
        children = []
        for reply, probability in shares.items():
            ends_the_line = (
                branch.match.complete is not None and not self._trusts_fragments and "\n" in reply[len(branch.reply) :]
            )
            if reply != branch.reply and not ends_the_line and (match := self._match(reply)):
                children.append(_Branch(reply, match, probability))
            elif branch.match.complete is not None:
                self.seen[branch.match.complete] += probability

        still_open, likeliest = [], next(iter(shares))
        named: set[int] = set()
        for child in children:
            # Decoration is stepped over only where it is the likeliest token, as on every back end.
            if _is_other_word(child, children) or (not child.match.key and child.reply != likeliest):
                continue
            if child.match.key and (self._trusts_fragments or child.match.at_word_end or self._is_telling(child.match)):
                named.update(_candidates(child.match))
            if (label := self._decided(child.match)) is None:
                still_open.append(child)
            else:
                self.seen[label] += child.probability
        missing = [label for label in branch.match.open if label not in named]
        self._bound(missing, branch, listed)
        if mask and recovered:
            self._tighten([label for label in missing if label in mask.covered], listed, recovered[-1][1])
        return still_open

    def _bound(self, missing: list[int], branch: _Branch, listed: Listed) -> None:
        """An unlisted label is less likely than the last listed token, and together they fit in the rest."""
        last, complete = listed[-1][1], branch.match.complete
        # Rounding can leave nothing over, which would make every missing label impossible.
        rest = max(1 - sum(probability for _, probability in listed), min(last, 1e-7))
        each = min(_typical_share(listed) * last, rest / max(len(missing) + (complete is not None), 1))
        for label in missing:
            self._unseen[label] += branch.probability * each
            if not branch.match.key:
                self._at_most[label] = self._at_most.get(label, 0.0) + branch.probability * min(last, rest)
        if complete is not None:  # Whatever doesn't go on to a longer label ends this one.
            self.seen[complete] += branch.probability * (rest - each * len(missing))

    def _tighten(self, missing: list[int], listed: Listed, last: float) -> None:
        """A label that the mask allowed, and that is still unlisted, is less likely than its last token."""
        for label in missing:
            self._unseen[label] = min(self._unseen[label], _typical_share(listed) * last)
            self._at_most[label] = min(self._at_most[label], last)

    def bounds(self, scores: tuple[float, ...]) -> tuple[float, ...]:
        """As `Reading.bounds`."""
        hidden = {
            label: most
            for label, most in self._at_most.items()
            if not self.seen[label] and scores[label] < math.log(most)
        }
        if not hidden or self._trusts_fragments:
            return ()
        return tuple(math.log(hidden[label]) if label in hidden else math.nan for label in range(len(scores)))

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
        return not match.at_word_end and (self._lead is not None or match.key in _PROSE or self._is_weak(match))

    def _is_weak(self, match: Match) -> bool:
        one_letter = len(match.key) == 1 and match.key.isalpha() and match.key.isascii()
        return not self._trusts_fragments and (one_letter or self._echoes_the_input(match))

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


def _typical_share(listed: Listed) -> float:
    """Of the last listed token's probability, what an unlisted label typically has."""
    return float(_BELOW_THE_FIFTH ** min(5 / len(listed), 1))


def _candidates(match: Match) -> tuple[int, ...]:
    return match.open if match.complete is None else (*match.open, match.complete)


def _is_other_word(fragment: _Branch, siblings: list[_Branch]) -> bool:
    """Whether the start of a word is listed beside the whole word, which is how the model would write it."""
    if fragment.match.at_word_end or not fragment.match.key.isalpha():
        return False
    words = (each for each in siblings if each.match.at_word_end and each.reply.startswith(fragment.reply))
    return set(fragment.match.open) <= {label for word in words for label in _candidates(word.match)}
