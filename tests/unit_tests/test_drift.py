"""The label mix is recovered from unlabelled rows."""

import numpy as np
import pytest
from scipy.special import softmax

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats.drift import estimate_prior

FITTED = np.array([0.5, 0.3, 0.2])


def predictions(prior, rows, rng):
    """Probabilities that are calibrated for FITTED, on traffic with another label mix."""
    signal = 1.5
    features = signal * np.eye(3)[rng.choice(3, rows, p=prior)] + rng.normal(size=(rows, 3))
    return softmax(signal * features + np.log(FITTED), axis=1)


@pytest.mark.parametrize("prior", [FITTED, [0.05, 0.15, 0.8], [1, 0, 0]])
def test_recovers_the_mix(prior):
    estimate = estimate_prior(predictions(prior, 5000, np.random.default_rng(0)), FITTED)
    assert estimate == pytest.approx(prior, abs=0.03)
    assert estimate.sum() == pytest.approx(1)


def test_one_certain_row_moves_it_a_little():
    estimate = estimate_prior([[0, 0, 1]], FITTED)
    assert FITTED[2] < estimate[2] < 0.5


def test_small_samples_rule_no_label_out():
    rng = np.random.default_rng(1)
    assert min(estimate_prior(predictions(FITTED, 10, rng), FITTED).min() for _ in range(100)) > 0.05


def test_rows_that_say_nothing_change_nothing():
    assert estimate_prior([FITTED] * 1000, FITTED) == pytest.approx(FITTED)


def test_bad_arguments_are_shown():
    with pytest.raises(ConfigurationError, match="2 labels"):
        estimate_prior([[0.5, 0.5]], FITTED)
    with pytest.raises(InputError, match=r"probabilities\[0, 1\] is nan"):
        estimate_prior([[0.5, np.nan, 0.5]], FITTED)
