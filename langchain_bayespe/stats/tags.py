"""Any number of labels a row: one ridge for all tags from each member, and one logistic regression over them."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from langchain_bayespe.stats.arrays import Flags, Floats, Indices, logit, sigmoid
from langchain_bayespe.stats.calibrated_fit import judges_of_familiarity
from langchain_bayespe.stats.claims import ClaimEvidence, ClaimPool, ClaimTruth, fit_claim_pool
from langchain_bayespe.stats.familiarity import Familiarity
from langchain_bayespe.stats.features import Features, Vectors, blocks_of
from langchain_bayespe.stats.ridge import Ridge, fit_ridge
from langchain_bayespe.stats.stacking import Belief
from langchain_bayespe.stats.stored import Array, Stored

CHECKED_TAGS = 5
"""The most tags of one input that are asked about one by one."""

_MEMBER, _CHOICE, _RATE, _CHECK = Belief(0.4, 0.4), Belief(0.3, 0.3), Belief(1.0, 0.3), Belief(0.7, 0.7)
_KEPT, _BIAS = Belief(1.0, 0.01), Belief(0.0, 2.0)
_PENALTY = 0.3
_UNLISTED = -6.0
_MAX_LOGIT = 8.0
# A tag that is surer than this, either way, is not worth a call.
_SETTLED = 4.0


class TagPool(Stored):
    """Gives each tag's log-odds, first from one prompt and the members, and then with a few yes-or-no checks."""

    ridges: dict[str, Ridge]
    bias: Array
    choice_weight: float
    """On the scores of the prompt that lists all tags; 0 if they are not read."""
    check_weight: float
    """On a check's log-odds; 0 if none is asked."""
    check_bias: float
    sharpness: float
    """The power of the product of the tags' probabilities that gives a set's, since tags are not independent."""
    familiarity: tuple[tuple[str, Familiarity], ...]

    @classmethod
    def unfitted(cls, tags: int) -> Self:
        """The listing prompt picks the tags to check, and the checks decide."""
        return cls(
            ridges={},
            bias=np.full(tags, _UNLISTED),
            choice_weight=0.01 * (tags > CHECKED_TAGS),
            check_weight=1,
            check_bias=-_UNLISTED,
            sharpness=1,
            familiarity=(),
        )

    @property
    def members(self) -> set[str]:
        return {*self.ridges, *dict(self.familiarity)}

    def logits(self, choice: Floats, features: Mapping[str, Vectors]) -> Floats:
        """[rows, tags], before any check."""
        members = sum(ridge.scores(features[name]) for name, ridge in self.ridges.items())
        logits: Floats = self.bias + self.choice_weight * _relative(choice) + members
        return logits

    def to_check(self, logits: Floats) -> list[int]:
        """The most doubtful tags of one row."""
        doubtful = np.argsort(abs(logits), kind="stable")[:CHECKED_TAGS].tolist() if self.check_weight else []
        return [tag for tag in doubtful if not self.ridges or abs(logits[tag]) < _SETTLED]

    def probabilities(self, logits: Floats, checks: Floats) -> Floats:
        """`checks` are log-odds, and NaN where a tag was not checked."""
        added = np.nan_to_num(self.check_weight * checks.clip(-_MAX_LOGIT, _MAX_LOGIT) + self.check_bias)
        return sigmoid((logits + added).clip(-2 * _MAX_LOGIT, _MAX_LOGIT))


def fit_tag_pool(
    choice: Floats | None, features: Mapping[str, Features], truth: Flags
) -> tuple[TagPool, Indices, Floats]:
    """The pool without checks, some of the rows, and the logits that each of those gets when it is left out."""
    rarest = np.where(truth.any(axis=1), (truth / (truth.sum(axis=0) + 1)).argmax(axis=1), -1)
    blocks, tags = blocks_of(rarest), truth.shape[1]
    rates, sample = (truth.sum(axis=0) + 0.5) / (len(truth) + 1), blocks[0]
    # A rare tag's scores vary little, yet mean as much.
    scales = (rates * (1 - rates)) ** -0.5
    scales /= np.sqrt(np.mean(rates * (1 - rates) * scales**2) / np.mean(rates * (1 - rates)))
    ridges = {
        name: fit_ridge(
            each._replace(traits=each.traits._replace(penalty=_PENALTY * each.traits.penalty)),
            truth.astype(np.float64),
            blocks,
            balanced=False,
        )
        for name, each in features.items()
    }
    columns = {name: held_out * scales for name, (_, held_out) in ridges.items()}
    columns["rates"] = np.broadcast_to(logit(rates), (len(sample), tags))
    usual = np.zeros(tags) if choice is None else _relative(choice).mean(axis=0)
    columns |= {} if choice is None else {"prompts": _relative(choice[sample]) - usual}
    fitted = _regress(columns, truth[sample], dict.fromkeys(ridges, _MEMBER) | {"rates": _RATE, "prompts": _CHOICE})
    weights = {name: float(each[0]) for name, each in fitted.weights.items()}
    logits = sum((weight * columns[name] for name, weight in weights.items()), np.full((1, 1), fitted.bias))
    text_members = {name: each for name, each in features.items() if not each.traits.prompted}
    pool = TagPool(
        ridges={name: ridge.scaled(weights[name] * scales) for name, (ridge, _) in ridges.items()},
        bias=fitted.bias + weights["rates"] * logit(rates) - weights.get("prompts", 0) * usual,
        choice_weight=weights.get("prompts", 0),
        check_weight=0,
        check_bias=0,
        sharpness=_sharpness(sigmoid(logits), truth[sample]),
        familiarity=judges_of_familiarity(text_members, rarest, sample),
    )
    return pool, sample, logits


def with_checks(pool: TagPool, logits: Floats, checks: Floats, truth: Flags) -> TagPool:
    """The pool that asks checks, if those that were asked about some rows add enough."""
    if not (asked := ~np.isnan(checks)).any():
        return pool
    odds = checks[asked].clip(-_MAX_LOGIT, _MAX_LOGIT)
    columns = {"before": logits[asked], "prompts": odds - odds.mean()}
    fitted = _regress(columns, truth[asked], {"before": _KEPT, "prompts": _CHECK})
    if "prompts" not in fitted.weights:
        return pool
    weight = float(fitted.weights["prompts"][0])
    pool = pool.model_copy(update={"check_weight": weight, "check_bias": float(fitted.bias - weight * odds.mean())})
    return pool.model_copy(update={"sharpness": _sharpness(pool.probabilities(logits, checks), truth)})


def _regress(columns: Mapping[str, Floats], truth: Flags, priors: Mapping[str, Belief]) -> ClaimPool:
    """Each tag of each row is a claim. The prompts are left out unless they earn their calls."""
    evidence = ClaimEvidence({name: each.reshape(-1, 1) for name, each in columns.items()}, {})
    known = ClaimTruth(np.arange(truth.size), truth.ravel(), truth.ravel().astype(np.float64))
    return fit_claim_pool(evidence, known, {name: [each] for name, each in priors.items()}, _BIAS, ["prompts"])


def _relative(choice: Floats) -> Floats:
    below_the_best: Floats = np.maximum(choice - choice.max(axis=-1, keepdims=True), -2 * _MAX_LOGIT)
    return below_the_best


def _sharpness(probabilities: Floats, truth: Flags) -> float:
    logs = np.log(np.maximum(probabilities, 1 - probabilities)).sum(axis=1) - 1e-9
    powers, exact = np.geomspace(0.25, 4, 25)[:, None], ((probabilities >= 0.5) == truth).all(axis=1)
    likelihoods = np.where(exact, powers * logs, np.log(-np.expm1(powers * logs))).sum(axis=1)
    return float(powers[np.argmax(likelihoods - 2 * np.log(powers[:, 0]) ** 2), 0])
