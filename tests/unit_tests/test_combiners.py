"""What every method of `fit_combiner` promises, and the paper's methods against their definitions."""

import json
import pickle
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import ValidationError
from scipy.optimize import minimize
from scipy.special import log_softmax, rel_entr, softmax, xlogy

from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.stats import Combiner, Method, fit_combiner

METHODS = get_args(Method)
RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=12)
SCORES = np.eye(3)[Y][:, None] + RNG.normal(size=(12, 4, 3)) - 5
EMBEDDINGS = RNG.normal(size=(12, 6))
PROBABILITIES = softmax(SCORES, axis=2)
LIKELIHOODS = PROBABILITIES[np.arange(12), :, Y]


@st.composite
def problems(draw):
    n_rows, n_prompts, n_labels = draw(st.tuples(st.integers(0, 9), st.integers(1, 4), st.integers(2, 5)))
    values = st.floats(-40, 0) | st.sampled_from([-np.inf, -9999.0, -1e300, 0.0])
    scores = draw(arrays(float, (n_rows + 3, n_prompts, n_labels), elements=values))
    y = draw(arrays(int, n_rows, elements=st.integers(0, n_labels - 1)))
    return scores, y, draw(arrays(float, (n_rows + 3, 3), elements=st.floats(-1, 1, width=32)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(problem=problems(), embed=st.booleans(), budget=st.none() | st.integers(1, 5))
def test_any_scores_give_probabilities(method, problem, embed, budget):
    scores, y, vectors = problem
    vectors = vectors if embed and method == "calibrated" else None
    fitting_vectors = None if vectors is None else vectors[: len(y)]
    combiner = fit_combiner(scores[: len(y)], y, method, embeddings=fitting_vectors, max_prompts=budget)
    policy = combiner.policy(max_prompts=budget, early_stop=True)
    early, asked = policy.replay(scores, vectors)
    for probabilities in (combiner.predict_proba(scores, vectors), early):
        assert (probabilities > 0).all()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert sum(combiner.weights) == pytest.approx(1)
    assert asked.max() <= (budget or scores.shape[1])
    assert not (policy.decide(0, scores, vectors).disagreement < 0).any()


@pytest.mark.parametrize("method", METHODS)
def test_the_order_of_prompts_and_the_mass_on_labels_do_not_matter(method):
    order = [2, 0, 3, 1]
    changed = SCORES[:, order] - np.random.default_rng(1).uniform(0, 9, size=(12, 4, 1))
    first, second = fit_combiner(SCORES, Y, method), fit_combiner(changed, Y, method)
    np.testing.assert_allclose(first.predict_proba(SCORES), second.predict_proba(changed), atol=1e-9)
    np.testing.assert_allclose(np.take(first.weights, order), second.weights, atol=1e-9)


def test_paper_maximises_equation_4_and_predicts_by_equation_5():
    def objective(logits):
        weights = softmax(logits)
        return xlogy(weights, weights).sum() - weights @ np.log(LIKELIHOODS).sum(axis=0)

    combiner = fit_combiner(SCORES, Y, "paper")
    np.testing.assert_allclose(combiner.weights, softmax(minimize(objective, np.zeros(4)).x), atol=1e-4)
    np.testing.assert_allclose(combiner.predict_proba(SCORES), combiner.weights @ PROBABILITIES)


def test_a_budget_keeps_the_heaviest_prompts():
    weights = np.array(fit_combiner(SCORES, Y, "paper").weights)
    weights[weights.argsort()[:2]] = 0
    combiner = fit_combiner(SCORES, Y, "paper", max_prompts=2)
    np.testing.assert_allclose(combiner.weights, weights / weights.sum())
    unasked = np.where(weights[:, None] > 0, SCORES, np.nan)
    np.testing.assert_allclose(combiner.predict_proba(unasked), combiner.weights @ PROBABILITIES)


def test_disagreement_is_equation_6():
    policy = fit_combiner(SCORES, Y, "paper").policy(early_stop=True)
    decision = policy.decide(0, SCORES)
    expected = rel_entr(PROBABILITIES, decision.probabilities[:, None]).sum(axis=2) @ policy.weights
    np.testing.assert_allclose(decision.disagreement, expected)
    assert policy.rounds == ((0, 1, 2, 3),)
    assert decision.settled.all()
    assert np.isnan(fit_combiner(SCORES, Y, "best").policy().decide(0, SCORES).disagreement).all()


def test_best_goes_by_accuracy_not_likelihood():
    always_barely_right, mostly_sure = [0.51, 0.51, 0.51], [0.99, 0.99, 0.49]
    first_label = np.transpose([mostly_sure, always_barely_right])
    scores = np.log(np.stack([first_label, 1 - first_label], axis=2))
    assert fit_combiner(scores, [0, 0, 0], "best").weights == (0, 1)


def test_mixture_maximises_the_likelihood_of_the_mixture():
    def loss(weights):
        return -np.log(LIKELIHOODS @ weights).sum()

    optimum = minimize(lambda logits: loss(softmax(logits)), np.zeros(4)).fun
    assert loss(fit_combiner(SCORES, Y, "mixture").weights) == pytest.approx(optimum, abs=1e-3)


def test_ridge_is_the_posterior_mean_of_appendix_c4():
    def loss(weights):
        return ((weights @ PROBABILITIES - np.eye(3)[Y]) ** 2).sum() + ((weights - 1 / 4) ** 2).sum()

    weights = minimize(loss, np.zeros(4)).x
    np.testing.assert_allclose(fit_combiner(SCORES, Y, "ridge").weights, weights / weights.sum(), atol=1e-4)


@pytest.mark.parametrize("method", ["calibrated", "paper", "uniform", "mixture", "ridge"])
def test_no_rows_give_the_plain_average(method):
    combiner = fit_combiner(SCORES[:0], [], method)
    np.testing.assert_allclose(combiner.predict_proba(SCORES), PROBABILITIES.mean(axis=1))
    assert combiner.policy(early_stop=True).rounds == ((0, 1, 2, 3),)


def test_no_rows_ignore_embeddings_and_apply_the_prior():
    combiner = fit_combiner(SCORES[:0], [], embeddings=[], class_prior=[8, 1, 1])
    expected = np.exp(log_softmax(np.log(PROBABILITIES.mean(axis=1) * [8, 1, 1]), axis=1))
    np.testing.assert_allclose(combiner.predict_proba(SCORES, EMBEDDINGS), expected)


@pytest.mark.parametrize(("method", "vectors"), [*((each, None) for each in METHODS), ("calibrated", EMBEDDINGS)])
def test_copies_predict_the_same_bits(method, vectors):
    combiner = fit_combiner(SCORES, Y, method, embeddings=vectors, class_prior=[1, 2, 4], max_prompts=np.int64(3))
    for copy in (
        Combiner.model_validate_json(combiner.model_dump_json()),
        Combiner.model_validate(json.loads(json.dumps(combiner.model_dump()))),
        pickle.loads(pickle.dumps(combiner)),
    ):
        assert copy == combiner
        assert np.array_equal(copy.predict_proba(SCORES, vectors), combiner.predict_proba(SCORES, vectors))
    assert combiner != fit_combiner(SCORES[1:], Y[1:], method)
    assert combiner.predict_proba(SCORES[:0], None if vectors is None else vectors[:0]).shape == (0, 3)


def damaged(value):
    """Every copy of a JSON value with one list cut short or one field spoiled."""
    if isinstance(value, dict):
        for key in value.keys() - {"forecast", "familiarity"}:  # Any length is valid for these.
            yield from ({**value, key: each} for each in damaged(value[key]))
    elif isinstance(value, list) and value:
        yield value[:-1]
        yield from ([each, *value[1:]] for each in damaged(value[0]))
    elif value != []:
        yield from (float("nan"), {})


@pytest.mark.parametrize(("method", "vectors"), [("paper", None), ("calibrated", EMBEDDINGS)])
def test_damage_is_refused(method, vectors):
    for data in damaged(fit_combiner(SCORES, Y, method, embeddings=vectors).model_dump(mode="json")):
        with pytest.raises(ValidationError):
            Combiner.model_validate(data)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scores": SCORES[:, 0]}, InputError, r"got \(12, 3\)"),
        ({"scores": np.where(SCORES > -4, np.nan, SCORES)}, InputError, "got nan"),
        ({"scores": np.where(SCORES > -4, np.inf, SCORES)}, InputError, "got inf"),
        ({"scores": [[[0.0, 0.0]], [[0.0]]]}, InputError, "rectangular"),
        ({"y": Y[1:]}, InputError, "each of the 12 rows"),
        ({"y": Y + 1}, InputError, "is 3.*from 0 to 2"),
        ({"y": Y - 1}, InputError, "is -1"),
        ({"y": ["spam"] * 12}, InputError, "spam"),
        ({"method": "magic"}, ConfigurationError, "got 'magic'"),
        ({"max_prompts": 0}, ConfigurationError, "got 0"),
        ({"max_prompts": 1.5}, ConfigurationError, "got 1.5"),
        ({"class_prior": [0.5, 0.5]}, ConfigurationError, "each of the 3 labels"),
        ({"class_prior": [1, 0, 1]}, ConfigurationError, r"got \[1, 0, 1\]"),
        ({"embeddings": EMBEDDINGS, "method": "paper"}, ConfigurationError, "cannot use embeddings"),
        ({"embeddings": EMBEDDINGS[1:]}, InputError, r"got \(11, 6\)"),
        ({"embeddings": EMBEDDINGS * np.nan}, InputError, "finite"),
        ({"embeddings": EMBEDDINGS, "label_embeddings": np.ones((3, 5))}, InputError, r"\(3, 6\)"),
        ({"label_embeddings": np.ones((3, 6))}, ConfigurationError, "without embeddings"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        fit_combiner(**{"scores": SCORES, "y": Y, **change})


def test_prediction_must_match_the_fit():
    plain, embedded = fit_combiner(SCORES, Y), fit_combiner(SCORES, Y, embeddings=EMBEDDINGS)
    with pytest.raises(InputError, match="4 prompts and 3 labels"):
        plain.predict_proba(SCORES[:, :2])
    with pytest.raises(InputError, match="got nan"):
        plain.predict_proba(SCORES * np.nan)
    with pytest.raises(ConfigurationError, match="fitted without embeddings"):
        plain.predict_proba(SCORES, EMBEDDINGS)
    with pytest.raises(ConfigurationError, match="fitted with embeddings"):
        embedded.predict_proba(SCORES)
    with pytest.raises(InputError, match=r"\(12, 6\)"):
        embedded.predict_proba(SCORES, EMBEDDINGS[:, :5])


def test_importing_does_not_load_scipy():
    code = "import sys, langchain_bayespe.stats; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
