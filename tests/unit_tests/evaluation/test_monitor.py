from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from langchain_bayespe import ConfigurationError, InputError, Monitor
from tests.support import TEAMS, classifier, rows


def traffic(count, seed, mix=(1, 1, 1), clarity=2.0, threshold=0.8):
    """Predictions that are calibrated for an even mix."""
    rng = np.random.default_rng(seed)
    truth = np.eye(3)[rng.choice(3, count, p=np.divide(mix, sum(mix)))]
    odds = np.exp(clarity * (rng.normal(size=(count, 3)) + clarity * truth))
    return [
        {
            "probabilities": dict(zip(TEAMS, row, strict=True)),
            "abstain_reason": None if max(row) >= threshold else "low_confidence",
            "calibrated": True,
            "confidence": max(row),
            "label": TEAMS[np.argmax(row)] if max(row) >= threshold else None,
        }
        for row in (odds / odds.sum(axis=1, keepdims=True)).tolist()
    ]


def moved(recent):
    monitor = Monitor(traffic(400, seed=0))
    monitor.observe(recent)
    return {shift.name for shift in monitor.check().shifts}


def test_false_alarms_are_as_rare_as_stated():
    alarms = 0
    for seed in range(200):
        monitor = Monitor(traffic(60, seed))
        monitor.observe(traffic(40, 1000 + seed))
        alarms += monitor.check(confidence_level=0.9).moved
    assert 0 < alarms <= 20


def test_it_names_what_moved():
    assert moved([]) == moved(traffic(400, seed=1)) == set()
    assert moved(traffic(400, seed=1, clarity=1.3)) == {"confidence", "abstentions"}
    assert moved(traffic(400, seed=1, threshold=0.97)) == {"abstentions"}
    assert moved(traffic(400, seed=1, mix=(6, 1, 1))) == {f"label {team!r}" for team in TEAMS}


def test_only_the_window_is_kept_whatever_the_threads():
    monitor = Monitor(traffic(200, seed=0), window=100)
    with ThreadPoolExecutor(4) as pool:
        checks = [pool.submit(monitor.check) for _ in range(3)]
        list(pool.map(monitor.observe, traffic(500, seed=1, clarity=0.5)))
    assert all(check.result().rows <= 100 for check in checks)
    assert "Traffic has moved in the last 100 predictions" in str(monitor.check())
    monitor.observe(traffic(100, seed=2))
    assert not monitor.check().moved


def test_the_label_mix_is_recovered_better_than_by_counting_answers():
    monitor = Monitor(traffic(2000, seed=0, clarity=1.2), window=2000)
    recent = monitor.observe(traffic(2000, seed=1, mix=(8, 1, 1), clarity=1.2))
    assert monitor.class_prior() == pytest.approx({"billing": 0.8, "technical": 0.1, "sales": 0.1}, abs=0.04)
    assert np.mean([each["probabilities"]["billing"] for each in recent]) < 0.6


def test_it_ends_a_chain_and_its_prior_suits_the_classifier():
    triage = classifier().fit(*rows(40))
    monitor = Monitor(triage.batch(rows(40, seed=1)[0]))
    texts, _ = rows(30, seed=2, mix=(1, 1, 20))
    assert (triage | monitor.observe).batch(texts) == triage.batch(texts)
    assert monitor.check().to_dict()["rows"] == 30
    triage.class_prior = monitor.class_prior()
    assert triage.class_prior["sales"] > 0.7


def test_bad_input_is_explained():
    reference = traffic(30, seed=0)
    monitor = Monitor(reference)
    with pytest.raises(InputError, match="at least 20"):
        Monitor(reference[:3])
    with pytest.raises(ConfigurationError, match="window"):
        Monitor(reference, window=0)
    with pytest.raises(InputError, match="Expected a prediction"):
        monitor.observe(["billing"])
    with pytest.raises(InputError, match="one monitor for each classifier"):
        monitor.observe(reference[0] | {"probabilities": {"yes": 1.0, "no": 0.0}})
    with pytest.raises(InputError, match="no traffic"):
        monitor.class_prior()
    monitor.observe(reference[0] | {"calibrated": False})
    with pytest.raises(InputError, match="Fit the classifier first"):
        monitor.class_prior()
