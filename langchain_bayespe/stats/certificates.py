"""Thresholds with a finite-sample guarantee on the error among accepted inputs."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats.arguments import as_clusters, as_label_indices, as_outcomes, check_class_prior, check_share
from langchain_bayespe.stats.arrays import Flags, Floats, Indices
from langchain_bayespe.stats.clusters import chance_of_at_most, effective_counts
from langchain_bayespe.stats.planning import surest_share

# How the chance of failure is shared among the starts of the tests, strictest first. Any shares that sum
# to 1 keep the guarantee; these accepted most over a range of simulated tasks.
_START_SHARES = (0.7, 0.2, 0.1)
_FORECAST_SHARES = (0.15, 0.8, 0.05)
# Confidences this close differ by rounding alone, so no threshold is put between them.
_ROUNDING = 1e-9

# Advice ignores thresholds that accept less than this: a few rows are often right by luck.
_USEFUL_SHARE = 0.1
_USEFUL_ROWS = 20
_MOST_MORE_ROWS = 100_000
_ERROR_TARGETS = tuple(thousandths / 1000 for thousandths in (*range(1, 10), *range(10, 500, 5)))

_RUN_OUT_CHANCE = 0.001


@dataclass(frozen=True)
class Advice:
    """What would help when no threshold can be certified."""

    more_rows: int | None
    """How many more independent rows would do if they looked just like these: a rough figure, more often too
    low than too high. `None` when the observed error is above the target, or barely below it, at every
    threshold that accepts a useful share."""
    reachable_error: float | None
    """About the smallest `max_error` that these rows certify; `None` if there is none below 0.5. It was
    found by looking at the rows, so the guarantee for it needs fresh ones."""


def certify(
    confidence: ArrayLike,
    correct: ArrayLike,
    *,
    max_error: float,
    confidence_level: float = 0.9,
    groups: ArrayLike | None = None,
    forecast: Sequence[float] = (),
) -> float | None:
    """Find the lowest threshold at which the error among accepted rows can be promised.

    If the rows are drawn at random from the traffic and were not used for fitting, the chance of getting
    a threshold whose true error among accepted inputs exceeds `max_error` is at most 1 - `confidence_level`.
    Confidences need not be calibrated or distinct, and the error need not fall as they rise.

    This is learn-then-test (Angelopoulos et al., 2021) with a fallback procedure (Wiens, 2003). The p-value
    at rank k is the chance of so few errors in the k most confident rows, were the error rate `max_error`.
    The chance of failure is a budget, shared among three starting ranks that don't depend on these rows. Going down
    the ranks, a rank is cleared if its p-value is within the budget carried to it; if not, that budget is
    lost. A start adds its share if it is cleared or its p-value is within that share. The threshold lies
    midway to the next row after the last cleared rank that splits no tie.

    Why it holds. Break ties at random, so that the true error changes continuously with the threshold, and
    call a threshold bad if its true error exceeds `max_error`. Then good and bad stretches alternate, and
    the true error is exactly `max_error` where they meet. Assign each share to the threshold just before
    the row that follows its start. A bad threshold can only be cleared in two ways:

    - A start passes on its own share at a bad threshold. Given that threshold, the rows above it are a
      random sample of what it accepts, so this has at most the chance of the share.
    - The budget gathered in a good stretch is carried over its end. That budget depends only on how many
      rows lie above and within the stretch. Given both counts, the errors are binomial at `max_error`, so
      this has at most the chance of the shares assigned within the stretch.

    Each share is counted once, so the chances add up to at most the budget.

    Rows with the same entry in `groups` are one draw, and count as `effective_counts` says. That is exact for
    equal numbers of copies, and otherwise an approximation that errs on the safe side.

    A `forecast` is the confidences of some other rows, such as `Combiner.forecast`. It moves the starts to where the
    tests are likeliest to pass. A wrong one accepts less, and leaves the guarantee as it is.

    Example:
        ```python
        stats.certify([0.99] * 60 + [0.6] * 40, [True] * 80 + [False] * 20, max_error=0.1)
        ```

    Args:
        confidence: Each row's confidence.
        correct: Whether each row's answer is right.
        max_error: The bound.
        confidence_level: The probability, over the draw of the rows, that the promise holds.
        groups: For each row, what marks the rows that are one draw.
        forecast: The confidences of other rows.

    Returns:
        The confidence to accept from, which is 0 if everything qualifies; or `None` if these rows certify nothing.
    """
    check_share("max_error", max_error)
    check_share("confidence_level", confidence_level)
    thresholds, errors, cuts = _rank(confidence, correct, groups)
    certified = thresholds[_cleared(errors, max_error, confidence_level, forecast)[cuts]]
    return float(certified[-1]) if certified.size else None


def error_bound(errors: int, accepted: int, confidence_level: float = 0.9) -> float:
    """Bound an error rate from above, exactly (Clopper-Pearson).

    It holds for a threshold chosen without these rows. For one that `certify` chose on them, only
    `max_error` is guaranteed.

    Example:
        ```python
        stats.error_bound(2, 100)
        ```

    Args:
        errors: The number of mistakes.
        accepted: The number of rows that they are among.
        confidence_level: The probability that the bound holds.

    Returns:
        The bound.
    """
    from scipy.special import betaincinv

    check_share("confidence_level", confidence_level)
    if not (isinstance(errors, Integral) and isinstance(accepted, Integral) and 0 <= errors <= accepted):
        raise InputError(
            f"Got errors={errors!r} and accepted={accepted!r}. Pass counts of rows: 0 <= errors <= accepted."
        )
    return 1.0 if errors == accepted else float(betaincinv(errors + 1, accepted - errors, confidence_level))


def advise(
    confidence: ArrayLike,
    correct: ArrayLike,
    *,
    max_error: float,
    confidence_level: float = 0.9,
    groups: ArrayLike | None = None,
    forecast: Sequence[float] = (),
) -> Advice:
    """Two ways forward for rows on which `certify` returned `None`: more rows, or a looser target."""
    check_share("max_error", max_error)
    check_share("confidence_level", confidence_level)
    _, errors, cuts = _rank(confidence, correct, groups)

    def certifies(target: float) -> bool:
        return bool(_cleared(errors, target, confidence_level, forecast)[cuts].any())

    return Advice(
        more_rows=0 if certifies(max_error) else _more_rows(errors, cuts, max_error, confidence_level, forecast),
        reachable_error=next(filter(certifies, _ERROR_TARGETS), None),
    )


def resample_to_prior(y: ArrayLike, class_prior: ArrayLike, seed: int = 0) -> Indices:
    """Indices of distinct rows that form a random sample of traffic with the label mix `class_prior`.

    The rows must be random within each label. Labels are drawn from the prior, and each takes an unused
    row. Drawing until a label runs out would tie the sample's size to its errors, so the size is fixed
    first: the largest at which a label runs out with chance at most 0.001. Only then is the sample cut
    short, so `certify` on it keeps its guarantee to within that chance.
    """
    from scipy.special import bdtrc

    prior = check_class_prior(class_prior, np.size(class_prior))
    y = as_label_indices(y, len(prior))
    available = np.bincount(y, minlength=len(prior))
    if not available.all():
        label = available.argmin()
        raise InputError(
            f"Label {label} is {prior[label]:.2%} of class_prior but has no rows. Add rows with that label."
        )

    def may_run_out(size: int) -> bool:
        return bool(bdtrc(np.minimum(available, size), size, prior).sum() > _RUN_OUT_CHANCE)

    rng = np.random.default_rng(seed)
    size = bisect_left(range(1, len(y) + 1), True, key=may_run_out)
    unused = [rng.permutation(np.flatnonzero(y == label)).tolist() for label in range(len(prior))]
    sample = []
    for drawn in rng.choice(len(prior), size, p=prior):
        if not unused[drawn]:
            break
        sample.append(unused[drawn].pop())
    return np.array(sample, dtype=np.intp)


def cost_threshold(error_cost: float, abstain_cost: float) -> float:
    """Find the confidence from which answering costs no more on average than abstaining.

    It trusts the confidences to be calibrated, and certifies nothing.

    Example:
        ```python
        stats.cost_threshold(error_cost=20, abstain_cost=1)  # 0.95
        ```

    Args:
        error_cost: What a wrong answer costs.
        abstain_cost: What an abstention costs.

    Returns:
        A value for `min_confidence`.
    """
    for name, cost in (("error_cost", error_cost), ("abstain_cost", abstain_cost)):
        if not (isinstance(cost, Real) and 0 <= cost < math.inf):
            raise ConfigurationError(f"{name} is {cost!r}. Pass a finite cost per input, 0 or more.")
    return 0.0 if abstain_cost >= error_cost else float(1 - abstain_cost / error_cost)


def _rank(confidence: ArrayLike, correct: ArrayLike, groups: ArrayLike | None) -> tuple[Floats, Floats, Indices]:
    """The thresholds that split no tie, the errors in the top k independent rows from k = 0, and each threshold's k."""
    confidence, correct = as_outcomes(confidence, correct)
    clusters = np.arange(len(confidence)) if groups is None else as_clusters(groups, len(confidence))
    # Rows often come sorted by label, so ties are shuffled.
    shuffled = np.random.default_rng(0).permutation(clusters.max() + 1).argsort()
    order = np.lexsort((shuffled[clusters], -confidence))
    ranked = confidence[order]
    lasts = np.flatnonzero(np.diff(ranked, append=-1) < -_ROUNDING)
    thresholds = np.append((ranked[lasts[:-1]] + ranked[lasts[:-1] + 1]) / 2, 0.0)

    sizes, rates = effective_counts(~correct[order], clusters[order])
    # A large cluster can make more rows count for less. Each count then takes the worst rate that has it.
    counts = np.minimum.accumulate(sizes[::-1])[::-1]
    errors = np.zeros(counts[-1] + 1)
    np.maximum.at(errors, counts, rates * counts)
    return thresholds, np.maximum.accumulate(errors.round(9)), counts[lasts]


def _cleared(errors: Floats, max_error: float, confidence_level: float, forecast: Sequence[float]) -> Flags:
    """For each k, whether the tests described in `certify` allow accepting the top k rows."""
    rows = len(errors) - 1
    budgets = _start_budgets(rows, max_error, confidence_level, forecast)
    cleared = np.zeros(rows + 1, dtype=bool)
    carried = 0.0
    for start, end in pairwise(sorted(budgets)):
        if cleared[start] or chance_of_at_most(errors[start], start, max_error) <= budgets[start]:
            carried = budgets[start] + (carried if cleared[start] else 0.0)
            ranks = np.arange(start + 1, end + 1)
            cleared[ranks] = np.logical_and.accumulate(chance_of_at_most(errors[ranks], ranks, max_error) <= carried)
    # No row follows the last start, so it tests accepting everything.
    cleared[rows] |= chance_of_at_most(errors[rows], rows, max_error) <= budgets[rows]
    return cleared


def _start_budgets(rows: int, max_error: float, confidence_level: float, forecast: Sequence[float]) -> dict[int, float]:
    """The chance of failure allotted to each starting rank. The last start is always at `rows`."""
    # The first start takes more rows as data grows, for power, but a smaller share, for hard tasks.
    first = min(math.sqrt(rows / max_error), rows)
    ranks, shares = np.geomspace(first, rows, len(_START_SHARES)), _START_SHARES
    if len(forecast):
        # A forecast from few rows is rough, so it moves the main start only half the way.
        main = math.sqrt(min(2 * first, rows) * max(surest_share(forecast, max_error) * rows, first))
        ranks, shares = np.array([0.7 * first, main, rows]), _FORECAST_SHARES
    budgets: dict[int, float] = defaultdict(float)
    for rank, share in zip(ranks, shares, strict=True):
        budget = share * (1 - confidence_level)
        budgets[_next_efficient_rank(round(rank), budget, max_error, rows)] += budget
    return budgets


def _next_efficient_rank(rank: int, budget: float, max_error: float, rows: int) -> int:
    """The first rank from `rank` on at which a test allows one error more, and so wastes least budget."""
    from scipy.special import bdtr

    def passes(errors: int, accepted: int) -> bool:
        return bool(bdtr(errors, accepted, max_error) <= budget)

    too_many = bisect_left(range(rank), True, key=lambda errors: not passes(errors, rank - 1))
    return bisect_left(range(rows), True, lo=rank, key=lambda accepted: passes(too_many, accepted))


def _more_rows(
    errors: Floats, cuts: Indices, max_error: float, confidence_level: float, forecast: Sequence[float]
) -> int | None:
    """Stretch the observed errors over more and more rows, until the tests pass."""
    rows = len(errors) - 1
    useful = cuts[cuts >= max(_USEFUL_SHARE * rows, min(_USEFUL_ROWS, rows))]
    knots = np.append(0, useful)

    def suffices(more: int) -> bool:
        growth = (rows + more) / rows
        stretched = np.interp(np.arange(rows + more + 1), growth * knots, growth * errors[knots])
        cleared = _cleared(stretched.round(), max_error, confidence_level, forecast)
        return bool(cleared[(growth * useful).round().astype(np.intp)].any())

    if (errors[useful] >= max_error * useful).all() or not suffices(_MOST_MORE_ROWS):
        return None
    return bisect_left(range(_MOST_MORE_ROWS), True, lo=1, key=suffices)
