"""Conformal shortlists hold the truth as often as they promise."""

import numpy as np
import pytest

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats.conformal import conformal_cutoff


@pytest.mark.parametrize("rows", [9, 25, 200])
def test_coverage_is_met_and_not_wasted(rows):
    rng = np.random.default_rng(0)
    # The truth's probability is uniform, so a cutoff's true coverage is 1 minus the cutoff.
    cutoffs = [
        conformal_cutoff(np.column_stack([of_truth, 1 - of_truth]), np.zeros(rows), 0.9)
        for of_truth in rng.random((1000, rows))
    ]
    noise = 3 * np.std(cutoffs) / np.sqrt(len(cutoffs))
    assert 0.9 - noise <= 1 - np.mean(cutoffs) <= 0.9 + 1 / (rows + 1) + noise


@pytest.mark.parametrize(("rows", "cutoff"), [(8, 0.0), (9, 0.7)])
def test_too_few_rows_keep_every_label(rows, cutoff):
    assert conformal_cutoff([[0.3, 0.7]] * rows, [1] * rows, 0.9) == cutoff


def test_bad_arguments_are_shown():
    with pytest.raises(ConfigurationError, match=r"For 90%, pass 0\.9"):
        conformal_cutoff([[0.3, 0.7]], [1], 90)
    with pytest.raises(InputError, match=r"y\[0\] is -1"):
        conformal_cutoff([[0.3, 0.7]], [-1], 0.9)
