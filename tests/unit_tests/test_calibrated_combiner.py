"""The default method on simulated prompts, where the best possible answer is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

from langchain_bayespe.stats import fit_combiner
from langchain_bayespe.stats.metrics import accuracy, ece, nll


@dataclass
class Rows:
    scores: np.ndarray
    y: np.ndarray
    vectors: np.ndarray


def simulate(seed, n_rows, mix=(1, 1, 1), *, signal=2.0, bias=3.0, noise=0.5, n_prompts=5) -> Rows:
    """Prompts that are true log-likelihoods plus a bias per label and noise. Label k's name is axis k."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(mix), size=n_rows, p=np.divide(mix, sum(mix)))
    evidence = signal * (signal * np.eye(len(mix))[y] + rng.normal(size=(n_rows, len(mix))))
    scores = evidence[:, None] + noise * rng.normal(size=(n_rows, n_prompts, len(mix)))
    vectors = 4 * np.eye(len(mix), 16)[y] + rng.normal(size=(n_rows, 16))
    return Rows(scores - bias * np.arange(len(mix)), y, vectors)


def mean_loss(n_rows, method="calibrated", **world) -> float:
    test = simulate(99, 1000, **world)
    fits = [simulate(seed, n_rows, **world) for seed in range(8)]
    combiners = [fit_combiner(rows.scores, rows.y, method) for rows in fits]
    return np.mean([nll(combiner.predict_proba(test.scores), test.y) for combiner in combiners])


@pytest.mark.parametrize(("n_rows", "limit"), [(5, 1.0), (50, 0.6)])
def test_a_bias_that_all_prompts_share_is_removed(n_rows, limit):
    assert mean_loss(n_rows) < limit * mean_loss(n_rows, "paper")


@pytest.mark.parametrize(("n_rows", "limit"), [(5, 1.5), (50, 1.08)])
def test_an_unbiased_model_is_left_nearly_alone(n_rows, limit):
    assert mean_loss(n_rows, bias=0) < limit * mean_loss(n_rows, "paper", bias=0)


def test_one_good_prompt_is_found_among_loud_noise():
    rows, test = simulate(0, 50), simulate(1, 1000)
    for each in (rows, test):
        each.scores[:, 1:] = np.random.default_rng(2).normal(scale=4, size=each.scores[:, 1:].shape)
    combiner = fit_combiner(rows.scores, rows.y)
    assert combiner.weights[0] > 0.8
    assert combiner.policy(early_stop=True).rounds[0] == (0,)
    assert accuracy(combiner.predict_proba(test.scores), test.y) > 0.8


def test_a_label_with_no_rows_stays_reachable_and_its_name_helps():
    rows, missing = simulate(0, 50, (1, 1, 0)), simulate(1, 300, (0, 0, 1))

    def recall(vectors=None, **options):
        combiner = fit_combiner(rows.scores, rows.y, **options)
        return accuracy(combiner.predict_proba(missing.scores, vectors), missing.y)

    assert recall() > 0.1
    assert recall(class_prior=[1, 1, 1]) > 0.6
    named = recall(missing.vectors, embeddings=rows.vectors, label_embeddings=np.eye(3, 16))
    assert named > recall(missing.vectors, embeddings=rows.vectors)


@pytest.mark.parametrize(
    ("fitting_mix", "traffic", "class_prior"),
    [((9, 1), (9, 1), None), ((1, 1), (9, 1), (9, 1)), ((9, 1), (1, 1), (1, 1))],
)
def test_an_uneven_mix_comes_close_to_bayes_rule(fitting_mix, traffic, class_prior):
    test = simulate(99, 2000, traffic, signal=1.5)
    ideal = nll(softmax(test.scores.mean(axis=1) + 3 * np.arange(2) + np.log(traffic), axis=1), test.y)
    fits = [simulate(seed, 50, fitting_mix, signal=1.5) for seed in range(8)]
    combiners = [fit_combiner(rows.scores, rows.y, class_prior=class_prior) for rows in fits]
    assert np.mean([nll(each.predict_proba(test.scores), test.y) for each in combiners]) < 1.2 * ideal


@pytest.mark.parametrize("n_rows", [5, 50, 500])
def test_rows_with_no_mistake_support_only_so_much_confidence(n_rows):
    rows = simulate(0, n_rows, (1, 1), signal=30)
    confidence = fit_combiner(rows.scores, rows.y).predict_proba(rows.scores).max(axis=1)
    assert 0.8 < confidence.min() <= confidence.max() < 1 - 0.02 / n_rows


def test_constant_scores_give_the_label_mix():
    scores, y = np.tile([-0.1, -4.0], (100, 3, 1)), np.repeat([0, 1], [20, 80])
    np.testing.assert_allclose(fit_combiner(scores, y).predict_proba(scores[:1]), [[0.2, 0.8]], atol=0.04)


def test_one_impossible_true_label_does_not_wreck_the_fit():
    rows, test = simulate(0, 50), simulate(1, 1000)
    clean = nll(fit_combiner(rows.scores, rows.y).predict_proba(test.scores), test.y)
    rows.scores[0, 0, rows.y[0]] = -np.inf
    assert nll(fit_combiner(rows.scores, rows.y).predict_proba(test.scores), test.y) < 1.15 * clean


def test_embeddings_help_where_they_know_and_cost_little_where_they_do_not():
    rows, test = simulate(0, 50), simulate(1, 1000)

    def loss(columns):
        combiner = fit_combiner(rows.scores, rows.y, embeddings=rows.vectors[:, columns])
        return nll(combiner.predict_proba(test.scores, test.vectors[:, columns]), test.y)

    without = nll(fit_combiner(rows.scores, rows.y).predict_proba(test.scores), test.y)
    assert loss(slice(None)) < 0.5 * without
    assert loss(slice(3, None)) < 1.1 * without


def test_the_saved_size_does_not_grow_with_the_rows():
    fits = [simulate(0, n_rows) for n_rows in (50, 3000)]
    small, large = (fit_combiner(rows.scores, rows.y, embeddings=rows.vectors) for rows in fits)
    assert len(large.model_dump_json()) < 1.1 * len(small.model_dump_json())


@pytest.mark.parametrize("embed", [False, True])
def test_replay_is_what_serving_round_by_round_gives(embed):
    rows, test = simulate(0, 50, noise=3), simulate(1, 60, noise=3)
    combiner = fit_combiner(rows.scores, rows.y, embeddings=rows.vectors if embed else None)
    policy = combiner.policy(early_stop=True, max_prompts=4, class_prior=[1, 2, 3])
    expected, prompts_asked = policy.replay(test.scores, test.vectors if embed else None)
    assert len(set(prompts_asked)) > 1
    assert (policy.rounds[0] == ()) == embed
    assert {*np.flatnonzero(policy.weights)} == {prompt for prompts in policy.rounds for prompt in prompts}

    for row, scores in enumerate(test.scores):
        known = np.full((1, *scores.shape), np.nan)
        for index, prompts in enumerate(policy.rounds):
            known[0, list(prompts)] = scores[list(prompts)]
            decision = policy.decide(index, known, test.vectors[[row]] if embed else None)
            if decision.settled[0]:
                break
        assert decision.settled[0]
        assert np.isfinite(known[0, :, 0]).sum() == prompts_asked[row]
        np.testing.assert_allclose(decision.probabilities[0], expected[row], atol=1e-12)


def test_early_stopping_saves_calls_and_stays_calibrated_at_every_stop():
    rows, test = (simulate(seed, n_rows, noise=1.5, n_prompts=8) for seed, n_rows in [(0, 400), (1, 10_000)])
    combiner = fit_combiner(rows.scores, rows.y)
    early, asked = combiner.policy(early_stop=True).replay(test.scores)
    assert asked.mean() < 3
    assert nll(early, test.y) < 1.12 * nll(combiner.predict_proba(test.scores), test.y)
    for count in np.flatnonzero(np.bincount(asked) > 500):
        assert ece(early[asked == count], test.y[asked == count]) < 0.06


def test_copies_of_one_prompt_are_dropped():
    rows = simulate(0, 50, noise=0)
    policy = fit_combiner(rows.scores, rows.y).policy(early_stop=True)
    assert [len(prompts) for prompts in policy.rounds] == [1]
    assert np.isnan(policy.decide(0, rows.scores).disagreement).all()
