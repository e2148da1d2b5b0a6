"""Comparing versions, and estimating rates."""

import numpy as np
import pytest

from langchain_bayespe import (
    BayesPEClassifier,
    ClaimCheck,
    ConfigurationError,
    FakeModel,
    InputError,
    compare,
    estimate_rate,
    reply_check,
)
from langchain_bayespe.stats.paired import prediction_powered, sign_flip_p_value
from tests.support import classifier, rows, topical


def test_a_better_version_is_told_from_a_worse_one_and_its_changes_are_listed():
    old, new = classifier(FakeModel(lambda _: "billing")), classifier(min_confidence=0.7).fit(*rows(50))
    texts, labels = rows(100, seed=1)
    result = compare(old, new, texts, labels)
    assert (result.verdict, compare(new, old, texts, labels).verdict) == ("better", "worse")
    changed = {row: each["label"] for row, each in enumerate(new.batch(texts)) if each["label"] != "billing"}
    assert {each.row: each.new for each in result.changes} == changed
    assert ("is better" in str(result), result.to_dict()["rows"]) == (True, 100)
    with pytest.raises(InputError, match="new version has learnt"):
        compare(old, new, *rows(50))


def test_copies_of_one_changed_row_prove_nothing():
    old, new = (classifier(FakeModel({"refund": label}), method="uniform") for label in ("sales", "billing"))
    text = "Please refund the second payment that was taken from my card last month, as we agreed by phone."
    assert compare(old, new, [text] * 20, ["billing"] * 20).verdict == "unclear"


@pytest.mark.parametrize("size", [12, 400])
def test_equal_versions_are_seldom_told_apart(size):
    rng = np.random.default_rng(0)
    p_values = [
        sign_flip_p_value(rng.choice([-5.0, -1, 0, 1, 5], size) + (size > 99) * rng.normal(0, 0.1, size))
        for _ in range(300)
    ]
    assert 0.01 < np.mean(np.array(p_values) <= 0.1) < 0.14


@pytest.mark.parametrize(("rate", "accuracy", "labelled"), [(0.8, 0.9, 150), (0.5, 0.5, 100), (0.03, 0.97, 60)])
def test_an_interval_holds_its_rate(rate, accuracy, labelled):
    rng, held = np.random.default_rng(0), []
    for _ in range(500):
        truth = rng.random(2000 + labelled) < rate
        judged = (truth ^ (rng.random(len(truth)) > accuracy)).astype(float)
        _, low, high = prediction_powered(judged[labelled:], judged[:labelled], truth[:labelled], labelled, 0.9)
        held.append(low <= rate <= high)
    assert np.mean(held) >= 0.88


def test_a_biased_judge_is_corrected():
    texts, labels = topical(1700)
    truth = dict(zip(texts, labels, strict=True))
    judge = classifier(FakeModel(lambda text: "billing" if len(text) % 5 == 0 else truth[text]), max_prompts=1)
    rates = estimate_rate(judge, texts[200:], texts[:200], labels[:200])
    assert rates["billing"].low < labels.count("billing") / len(labels) < rates["billing"].high < 0.42
    assert np.mean([each["label"] == "billing" for each in judge.batch(texts)]) > 0.42
    with pytest.raises(InputError, match="fitted on"):
        estimate_rate(judge.fit(texts[:50], labels[:50]), texts[200:], texts[:200], labels[:200])


def test_a_judge_is_an_evaluator():
    evaluator = reply_check(FakeModel({"Reply: 4": True, "Reply: 5": False})).as_evaluator("correct")
    right, wrong = (evaluator(inputs={"question": "2 + 2?"}, outputs={"answer": each}) for each in "45")
    assert (right["key"], right["score"] > 0.9 > 0.1 > wrong["score"], wrong["value"]) == ("correct", True, "False")


def test_versions_are_not_compared_by_different_rules_or_on_unknown_labels():
    texts, labels = rows(20)
    with pytest.raises(ConfigurationError, match="same tolerance"):
        compare(classifier(ordered=True), classifier(ordered=True, tolerance=1), texts, labels)
    with pytest.raises(InputError, match="neither version"):
        compare(classifier(), classifier(), texts, [f"team {label}" for label in labels])


def test_an_evaluator_takes_no_number_for_true_and_gives_a_claim_checks_no():
    counter = BayesPEClassifier(model=FakeModel(lambda _: "2"), labels=[0, 1, 2], instructions="How many?")
    assert counter.as_evaluator()({"a": "b"}, {"c": "d"})["score"] > 0.9
    case = {"question": "How long?", "context": "Five days."}
    assert ClaimCheck(None).as_evaluator()(case, {"answer": "Zebras need 99 years."})["value"] == "False"
