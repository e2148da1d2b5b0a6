"""Metrics against scikit-learn, worked examples and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats import metrics

METRICS = [
    metrics.accuracy,
    metrics.brier,
    metrics.ece,
    metrics.macro_f1,
    metrics.mce,
    metrics.nll,
    metrics.roc_auc,
]


def calibrated(rows, labels, rng):
    probabilities = rng.dirichlet(np.full(labels, 0.5), rows)
    return probabilities, rng.multinomial(1, probabilities).argmax(axis=1)


@pytest.mark.parametrize("labels", [2, 5])
@pytest.mark.parametrize("tied", [False, True])
def test_agrees_with_scikit_learn(labels, tied):
    rng = np.random.default_rng(0)
    probabilities, y = calibrated(300, labels, rng)
    if tied:
        probabilities = rng.multinomial(4, probabilities) / 4
    answers = probabilities.argmax(axis=1)
    expected = {
        metrics.accuracy: reference.accuracy_score(y, answers),
        metrics.brier: reference.brier_score_loss(y, probabilities, scale_by_half=False),
        metrics.macro_f1: reference.f1_score(y, answers, average="macro"),
        metrics.nll: reference.log_loss(y, probabilities),
        metrics.roc_auc: reference.roc_auc_score(np.eye(labels)[y], probabilities),
    }
    for metric, value in expected.items():
        assert metric(probabilities, y) == pytest.approx(value), metric.__name__


def test_absent_labels_are_left_out():
    probabilities = np.array([[0.8, 0.1, 0, 0.1], [0.3, 0.6, 0, 0.1], [0.4, 0.1, 0, 0.5]])
    y = [0, 1, 0]
    assert metrics.roc_auc(probabilities, y) == 1
    assert metrics.macro_f1(probabilities, y) == pytest.approx((2 / 3 + 1 + 0) / 3)


def test_roc_auc_of_one_label_is_undefined():
    assert np.isnan(metrics.roc_auc([[0.8, 0.2]], [0]))
    assert "roc_auc" not in metrics.intervals([[0.8, 0.2]], [0])
    assert metrics.intervals([[0.8, 0.2], [0.3, 0.7]], [0, 1])["roc_auc"] == (1, 1)


def test_calibration_by_hand():
    probabilities, y = [[1, 0], [0.92, 0.08], [0.05, 0.95], [0.7, 0.3]], [0, 0, 1, 1]
    bins = metrics.reliability(probabilities, y)
    assert bins.counts.tolist() == [0, 0, 0, 0, 0, 0, 1, 0, 0, 3]
    assert bins.confidence[[6, 9]] == pytest.approx([0.7, 2.87 / 3])
    assert bins.accuracy[[6, 9]].tolist() == [0, 1]
    assert np.isnan(bins.accuracy[0])
    assert metrics.ece(probabilities, y) == pytest.approx((0.7 + 0.13) / 4)
    assert metrics.mce(probabilities, y) == pytest.approx(0.7)


def test_risk_coverage_groups_ties():
    curve = metrics.risk_coverage([0.6, 0.9, 0.8, 0.8], [False, True, True, False])
    assert curve.thresholds.tolist() == [0.9, 0.8, 0.6]
    assert curve.coverage.tolist() == [0.25, 0.75, 1]
    assert curve.risk == pytest.approx([0, 1 / 3, 0.5])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(rows=st.integers(1, 50), labels=st.integers(2, 6), seed=st.integers(0, 1000))
def test_the_order_of_rows_and_labels_does_not_matter(rows, labels, seed):
    probabilities, y = calibrated(rows, labels, np.random.default_rng(seed))
    for metric in METRICS:
        mirrored = metric(probabilities[::-1, ::-1], labels - 1 - y[::-1])
        assert mirrored == pytest.approx(metric(probabilities, y), nan_ok=True)
    assert 0 <= metrics.ece(probabilities, y) <= metrics.mce(probabilities, y) + 1e-12


def test_ece_floor_is_what_calibrated_predictors_show():
    rng = np.random.default_rng(1)
    shown = np.mean([metrics.ece(*calibrated(200, 3, rng)) for _ in range(200)])
    assert metrics.ece_floor(calibrated(200, 3, rng)[0], seed=0) == pytest.approx(shown, rel=0.15)


def test_interval_is_seeded_and_as_wide_as_theory_says():
    probabilities, y = calibrated(1000, 3, np.random.default_rng(2))
    accuracy = metrics.accuracy(probabilities, y)
    margin = 1.645 * np.sqrt(accuracy * (1 - accuracy) / 1000)
    bounds = metrics.intervals(probabilities, y, 0.9)["accuracy"]
    assert bounds == pytest.approx((accuracy - margin, accuracy + margin), abs=margin / 5)
    assert bounds == metrics.intervals(probabilities, y, 0.9)["accuracy"]


def test_intervals_are_those_of_resampling_row_by_row():
    rng = np.random.default_rng(0)
    probabilities, y = calibrated(24, 4, rng)
    probabilities = rng.multinomial(4, probabilities) / 4  # Ties; and some resamples lack a label.
    resamples = np.random.default_rng(3).integers(24, size=(500, 24))
    found = metrics.intervals(probabilities, y, seed=3)
    for metric in METRICS:
        values = [metric(probabilities[rows], y[rows]) for rows in resamples]
        assert found[metric.__name__] == pytest.approx(np.quantile(values, [0.05, 0.95]))


@pytest.mark.parametrize(
    ("probabilities", "y", "message"),
    [
        ([0.3, 0.7], [0, 1], r"shape \(2,\).*\[rows, labels\]"),
        ([[-0.1, -2.3]], [0], "is -0.1.*logarithms"),
        ([[0.3, 0.3]], [0], r"probabilities\[0\] sums to 0.6"),
        ([[0.3, 0.7]], [0, 1], "1 rows but y has 2"),
        ([[0.3, 0.7]], [2], "is 2.*from 0 to 1"),
        ([[0.3, 0.7]], ["spam"], "'spam'"),
    ],
)
def test_bad_arguments_are_shown(probabilities, y, message):
    for metric in METRICS:
        with pytest.raises(InputError, match=message):
            metric(probabilities, y)


def test_a_percentage_is_no_confidence_level():
    with pytest.raises(ConfigurationError, match=r"pass 0\.95"):
        metrics.intervals([[0.3, 0.7]], [0], 95)
