"""Labels on a scale."""

import numpy as np
import pytest

from langchain_bayespe import BayesPEClassifier, Cascade, ConfigurationError, FakeModel, audit, evaluate

STARS = [1, 2, 3, 4, 5]


def ratings(count, seed=0):
    """Each text states a noisy rating, which is seldom more than one step off."""
    rng = np.random.default_rng(seed)
    stars = rng.integers(1, 6, count)
    return [f"review {seed} felt {each:.5f}" for each in stars + rng.normal(0, 0.7, count)], stars.tolist()


def feels(text):
    odds = np.exp(-((np.array(STARS) - float(text.split()[-1])) ** 2))
    return dict(zip(STARS, odds / odds.sum(), strict=True))


def rater(answers=feels, **settings):
    settings = {"labels": STARS, "ordered": True, "contextual_calibration": False, **settings}
    return BayesPEClassifier(model=FakeModel(answers), instructions="How many stars?", **settings)


def test_a_scale_keeps_its_order_in_every_prompt():
    orders = {"".join(filter(str.isdigit, prompt)) for prompt in rater().render("fine")}
    assert orders == {"12345", "54321"}


def test_a_tie_between_the_ends_answers_the_middle_with_no_confidence():
    prediction = rater(lambda _: {1: 0.5, 5: 0.5}).invoke("mixed")
    assert (prediction["label"], prediction["candidates"]) == (3, STARS)
    assert (prediction["expected"], prediction["confidence"]) == (pytest.approx(3), pytest.approx(0, abs=0.01))


def test_words_on_a_scale_are_counted_by_position():
    words = rater(lambda _: {"low": 0.0, "medium": 0.25, "high": 0.75}, labels=["low", "medium", "high"])
    assert words.invoke("hot")["expected"] == pytest.approx(1.75)


def test_a_tolerance_is_certified_served_saved_and_audited(tmp_path):
    fitted = rater().fit(*ratings(50))
    certificate = fitted.certify(*ratings(400, 1), max_error=0.1, tolerance=1)
    assert (certificate.coverage > 0.9, "off by more than 1" in str(certificate)) == (True, True)
    fitted.save(tmp_path / "rater.json")
    loaded = BayesPEClassifier.load(tmp_path / "rater.json", model=FakeModel(feels))
    texts, stars = ratings(300, 2)
    assert np.mean([each["label"] is not None for each in loaded.batch(texts)]) > 0.85
    assert audit(loaded, texts, stars).holds
    assert not audit(loaded, texts, [(each + 1) % 5 + 1 for each in stars]).holds
    summary = evaluate(loaded, texts, stars).summary
    assert 0.2 < summary["mean_absolute_error"] < 0.6 < 0.9 < summary["within_tolerance"]
    loaded.tolerance = 0
    assert loaded.certificate is None


def test_a_cascade_counts_errors_by_its_stages_tolerance():
    cascade = Cascade([rater(tolerance=1, min_confidence=0.99), rater(tolerance=1)])
    assert cascade.certify(*ratings(300), max_error=0.1).coverage > 0.9
    with pytest.raises(ConfigurationError, match="one tolerance"):
        Cascade([rater(tolerance=1, min_confidence=0.99), rater()])


def test_a_tolerance_needs_a_scale():
    unordered = rater(ordered=False)
    with pytest.raises(ConfigurationError, match="ordered=True"):
        unordered.certify(*ratings(300), max_error=0.1, tolerance=1)
    assert unordered.model.prompts == []
