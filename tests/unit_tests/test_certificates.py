"""Certificates: the guarantee itself, their power, and what surrounds them."""

import math
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtri
from scipy.stats import binomtest, chisquare

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats.certificates import (
    Advice,
    advise,
    certify,
    cost_threshold,
    error_bound,
    resample_to_prior,
)

# Traffic is made of equally likely kinds of input, so the true error of any threshold is known.
KINDS = 20_000
QUANTILE = (np.arange(KINDS) + 0.5) / KINDS
MARGIN = 3.5 * ndtri((1 + QUANTILE) / 2)
CONFIDENCE, ERROR = expit(MARGIN), expit(-MARGIN)
TRAFFIC = {
    "calibrated": (CONFIDENCE, ERROR),
    "overconfident": (expit(2 * MARGIN), ERROR),
    "underconfident": (expit(MARGIN / 2), ERROR),
    "tied": (CONFIDENCE.round(1), ERROR),
    "useless": (CONFIDENCE, np.full(KINDS, 0.101)),
    "constant": (np.full(KINDS, 0.9), np.full(KINDS, 0.101)),
    "wrong when surest": (CONFIDENCE, np.where(QUANTILE > 0.95, 0.3, ERROR)),
    "errors in stripes": (CONFIDENCE, 1.0 * (np.arange(KINDS) % 1000 < 101)),
}


def draw(name, rows, rng):
    confidence, error = TRAFFIC[name]
    kinds = rng.integers(KINDS, size=rows)
    return confidence[kinds], rng.random(rows) >= error[kinds]


def simulate(name, rows, fits):
    """The true share accepted and the true error of each fit's certificate for 10%."""
    confidence, error = TRAFFIC[name]
    rng = np.random.default_rng(1)
    thresholds = [certify(*draw(name, rows, rng), max_error=0.1) for _ in range(fits)]
    accepted = KINDS - np.searchsorted(confidence, [np.inf if t is None else t for t in thresholds])
    return accepted / KINDS, np.append(0, error[::-1].cumsum())[accepted] / np.maximum(accepted, 1)


@pytest.mark.parametrize("name", TRAFFIC)
def test_few_certificates_break_their_target(name):
    _, true_error = simulate(name, rows=200, fits=600)
    assert (true_error > 0.1).mean() <= 0.1


@pytest.mark.parametrize(("rows", "share_of_ideal"), [(100, 0.5), (300, 0.85)])
def test_accepts_most_of_what_the_ideal_threshold_does(rows, share_of_ideal):
    ideal = (ERROR[::-1].cumsum() / np.arange(1, KINDS + 1) <= 0.1).mean()
    accepted, _ = simulate("calibrated", rows, fits=1000)
    assert accepted.mean() >= share_of_ideal * ideal


def test_five_percent_takes_45_rows_without_a_mistake():
    for rows in range(1, 200):
        threshold = certify(np.linspace(0.6, 1, rows), np.ones(rows), max_error=0.05)
        assert threshold == (0.0 if rows >= 45 else None)


def test_confident_mistakes_do_not_end_the_search():
    correct = np.arange(400) >= 8
    assert certify(np.linspace(1, 0.5, 400), correct, max_error=0.1) == 0.0


def test_only_the_order_of_confidences_matters():
    confidence, correct = draw("calibrated", 300, np.random.default_rng(2))
    plain, squashed = (c >= certify(c, correct, max_error=0.1) for c in (confidence, confidence**3 / 2))
    assert (plain == squashed).all()


def test_rounding_noise_moves_no_tied_row_across_the_threshold():
    rng = np.random.default_rng(3)
    tied, correct = draw("tied", 1000, rng)
    threshold = certify(tied - rng.uniform(0, 1e-12, 1000), correct, max_error=0.1)
    assert 0 < threshold < 1
    assert ((tied - 1e-6 >= threshold) == (tied + 1e-6 >= threshold)).all()


def test_tied_rows_may_come_sorted_by_outcome():
    confidence = np.repeat([0.9, 0.6], [600, 400])
    correct = np.repeat([False, True, False], [18, 582, 400])
    assert certify(confidence, correct, max_error=0.1) == pytest.approx(0.75)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    rows=st.integers(1, 300),
    decimals=st.integers(0, 4),
    max_error=st.floats(0.001, 0.999),
    confidence_level=st.floats(0.01, 0.999),
    seed=st.integers(0, 1000),
)
def test_accepted_rows_pass_a_plain_binomial_test(rows, decimals, max_error, confidence_level, seed):
    confidence, correct = draw("calibrated", rows, np.random.default_rng(seed))
    confidence = confidence.round(decimals)
    threshold = certify(confidence, correct, max_error=max_error, confidence_level=confidence_level)
    if threshold is not None:
        accepted = confidence >= threshold
        assert error_bound((~correct[accepted]).sum(), accepted.sum(), confidence_level) <= max_error + 1e-9


def test_100_000_rows_take_under_a_second():
    rows = draw("calibrated", 100_000, np.random.default_rng(4))
    began = time.process_time()
    assert certify(*rows, max_error=0.1) is not None
    assert time.process_time() - began < 1


@pytest.mark.parametrize(("errors", "accepted"), [(0, 45), (3, 100), (7, 7)])
def test_error_bound_is_clopper_pearson(errors, accepted):
    expected = binomtest(errors, accepted, alternative="less").proportion_ci(0.95).high
    assert error_bound(errors, accepted, 0.95) == pytest.approx(expected)


def test_no_rows_bound_nothing():
    assert error_bound(0, 0, 0.9) == 1


def test_advice_for_a_few_flawless_rows():
    advice = advise(np.linspace(0.6, 1, 20), np.ones(20), max_error=0.05)
    assert advice == Advice(more_rows=25, reachable_error=0.11)


def test_advice_for_hopeless_rows():
    advice = advise(np.linspace(0.6, 1, 200), np.arange(200) % 3 == 0, max_error=0.1)
    assert advice == Advice(more_rows=None, reachable_error=None)


def test_advice_for_rows_that_suffice():
    assert advise(np.linspace(0.6, 1, 100), np.ones(100), max_error=0.1).more_rows == 0


def test_following_the_advice_works():
    def one_in_sixteen_wrong(rows):
        return np.linspace(1, 0.6, rows), np.arange(rows) % 16 != 8

    assert certify(*one_in_sixteen_wrong(64), max_error=0.1) is None
    advice = advise(*one_in_sixteen_wrong(64), max_error=0.1)
    assert certify(*one_in_sixteen_wrong(64), max_error=advice.reachable_error) is not None
    assert certify(*one_in_sixteen_wrong(64 + advice.more_rows // 2), max_error=0.1) is None
    assert certify(*one_in_sixteen_wrong(64 + advice.more_rows * 2), max_error=0.1) is not None


def test_resampled_rows_are_distinct_and_follow_the_prior():
    y = np.repeat([0, 1, 2], 2000)
    prior = np.array([0.7, 0.2, 0.1])
    rows = resample_to_prior(y, prior, seed=5)
    assert len(set(rows)) == len(rows) > 0.9 * 2000 / 0.7
    assert chisquare(np.bincount(y[rows]), prior * len(rows)).pvalue > 0.01
    assert (rows == resample_to_prior(y, prior, seed=5)).all()


def test_the_size_of_a_resample_says_nothing_about_its_labels():
    y = np.repeat([0, 1], [200, 15])
    assert len({len(resample_to_prior(y, [0.9, 0.1], seed)) for seed in range(30)}) == 1


@pytest.mark.parametrize("label_errors", [(0.11, 0.02), (0.0, 1.0)])
def test_resampling_keeps_the_guarantee_under_another_label_mix(label_errors):
    prior = np.array([0.899, 0.101])
    assert prior @ label_errors > 0.1
    y = np.repeat([0, 1], 150)
    rng = np.random.default_rng(6)
    broken = []
    for seed in range(600):
        confidence, correct = rng.random(300), rng.random(300) >= np.take(label_errors, y)
        rows = resample_to_prior(y, prior, seed)
        broken.append(certify(confidence[rows], correct[rows], max_error=0.1) is not None)
    assert np.mean(broken) <= 0.1


@pytest.mark.parametrize(("error_cost", "abstain_cost", "threshold"), [(10, 1, 0.9), (1, 2, 0), (0, 0, 0), (5, 0, 1)])
def test_cost_threshold_is_where_the_costs_meet(error_cost, abstain_cost, threshold):
    assert cost_threshold(error_cost, abstain_cost) == pytest.approx(threshold)


@pytest.mark.parametrize("function", [certify, advise])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"max_error": 5}, ConfigurationError, "got 5. For 5%, pass 0.05"),
        ({"max_error": 0}, ConfigurationError, "max_error must be above 0"),
        ({"max_error": "0.1"}, ConfigurationError, "got '0.1'"),
        ({"confidence_level": math.nan}, ConfigurationError, "confidence_level .* got nan"),
        ({"confidence": [0.9, math.nan]}, InputError, r"confidence\[1\] is nan"),
        ({"confidence": [90, 80]}, InputError, "is 90.*not percentages"),
        ({"confidence": [0.9]}, InputError, "1 rows but correct has 2"),
        ({"confidence": [[0.9, 0.1], [0.2, 0.8]]}, InputError, r"shape \(2, 2\)"),
        ({"confidence": [], "correct": []}, InputError, "empty"),
        ({"correct": [1, 2]}, InputError, r"correct\[1\] is 2"),
        ({"correct": ["yes", "no"]}, InputError, "'yes'"),
    ],
)
def test_bad_arguments_are_shown(function, change, error, message):
    with pytest.raises(error, match=message):
        function(**{"confidence": [0.9, 0.8], "correct": [True, False], "max_error": 0.1} | change)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (error_bound, (5, 3), InputError, "errors=5 and accepted=3"),
        (error_bound, (0.1, 30), InputError, "errors=0.1"),
        (resample_to_prior, ([0, 0], [0.9, 0.1]), InputError, "Label 1 .* has no rows"),
        (resample_to_prior, ([0, 2], [0.9, 0.1]), InputError, r"y\[1\] is 2"),
        (resample_to_prior, ([0, 1], [1.1, -0.1]), ConfigurationError, "-0.1"),
        (cost_threshold, (-1, 1), ConfigurationError, "error_cost is -1"),
        (cost_threshold, (1, math.nan), ConfigurationError, "abstain_cost is nan"),
    ],
)
def test_bad_counts_priors_and_costs_are_shown(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)
