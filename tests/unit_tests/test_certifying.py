import re

import numpy as np
import pytest
from langchain_core.runnables import ConfigurableField

from langchain_bayespe import BayesPEClassifier, CertificationError, ConfigurationError, FakeModel, stats
from tests.support import TEAMS, classifier, rows, stated_odds

HELD_OUT = rows(400, seed=1)


@pytest.fixture
def fitted():
    return classifier().fit(*rows(50))


def accepted_error(predictions, labels, only=None):
    pairs = [(each["label"], truth) for each, truth in zip(predictions, labels, strict=True) if each["label"]]
    return np.mean([answer != truth for answer, truth in pairs if only in (None, answer)])


def test_the_certificate_describes_what_is_served(fitted):
    certificate = fitted.certify(*HELD_OUT, max_error=0.05)
    predictions = fitted.batch(HELD_OUT[0])
    assert certificate == fitted.certificate
    assert [each["label"] is not None for each in predictions] == [
        each["confidence"] >= certificate.threshold for each in predictions
    ]
    assert 0.3 < certificate.coverage == np.mean([each["label"] is not None for each in predictions]) < 1
    assert certificate.observed_error == pytest.approx(accepted_error(predictions, HELD_OUT[1]))
    assert "at most 5% wrong" in str(certificate)


def test_the_promise_and_the_shortlists_hold_on_new_traffic(fitted):
    fitted.certify(*HELD_OUT, max_error=0.05)
    texts, labels = rows(2000, seed=2)
    predictions = fitted.batch(texts)
    assert accepted_error(predictions, labels) <= 0.05
    assert np.mean([truth in each["candidates"] for each, truth in zip(predictions, labels, strict=True)]) > 0.93
    assert np.mean([len(each["candidates"]) for each in predictions]) < 1.5


def test_rows_that_shaped_the_classifier_are_refused_before_any_call(fitted):
    few_shot = classifier().with_demonstrations(*rows(50), strategy="t-fair", candidates=50, k=1)
    for each in (fitted, few_shot):
        each.model.prompts.clear()
        with pytest.raises(CertificationError, match=r"1 of these rows \(the first are \[400\]\)"):
            each.certify([*HELD_OUT[0], rows(1)[0][0].upper()], [*HELD_OUT[1], "sales"], max_error=0.1)
        assert not each.model.prompts


def test_too_few_rows_are_refused_with_a_count_before_any_call():
    triage = classifier()
    with pytest.raises(CertificationError, match=r"at least 50 held-out rows.*20 more"):
        triage.certify(*rows(30), max_error=0.05)
    with pytest.raises(CertificationError, match="at least 50 held-out rows"):
        triage.fit(*rows(60), max_error=0.05)
    with pytest.raises(ConfigurationError, match=r"pass 0\.05"):
        triage.certify(*HELD_OUT, max_error=5)
    assert not triage.model.prompts


def test_the_error_rate_named_as_within_reach_is_certified_next():
    texts, labels = HELD_OUT
    noisy = [TEAMS[0] if row % 6 == 0 else label for row, label in enumerate(labels)]
    triage = classifier()
    with pytest.raises(CertificationError, match="within reach") as caught:
        triage.certify(texts, noisy, max_error=0.02)
    assert triage.certificate is None
    within_reach = float(re.search(r"max_error=([\d.]+)", str(caught.value))[1])
    assert triage.certify(texts, noisy, max_error=within_reach).max_error == within_reach


def test_later_tries_on_the_same_rows_get_less_and_a_repeat_is_free(fitted, tmp_path):
    first = fitted.model_copy().certify(*HELD_OUT, max_error=0.07)
    for max_error in (0.2, 0.15, 0.1):
        fitted.certify(*HELD_OUT, max_error=max_error)
    fitted.fit(*rows(50)).save(tmp_path / "file")
    loaded = BayesPEClassifier.load(tmp_path / "file", model=FakeModel(stated_odds))
    fourth = loaded.certify(*HELD_OUT, max_error=0.07)
    assert fourth.coverage < first.coverage
    assert loaded.certify(*HELD_OUT, max_error=0.07) == fourth


def test_fit_can_split_the_rows():
    assert classifier().fit(*rows(300), max_error=0.1).certificate.rows == 225


def test_a_frequent_input_counts_against_the_certificate_though_it_was_fitted_on():
    def traffic(seed):
        texts = ["cancel" if row % 8 == 0 else f"{TEAMS[row % 3]} {seed} {row}" for row in range(320)]
        return texts, ["sales" if text == "cancel" else text.split()[0] for text in texts]

    triage = classifier(FakeModel({"cancel": "billing"} | {team: team for team in TEAMS}), method="uniform")
    with pytest.raises(CertificationError, match="No threshold"):
        triage.fit(*traffic(0), max_error=0.05)
    with pytest.raises(CertificationError, match="No threshold"):
        triage.fit(*traffic(1)).certify(*traffic(2), max_error=0.05)


def test_copies_of_fitting_rows_earn_no_certificate(fitted):
    texts, labels = rows(50)
    with pytest.raises(CertificationError, match="No threshold"):
        fitted.certify(texts * 6, labels * 6, max_error=0.3)


def test_a_fit_that_cannot_be_certified_leaves_the_old_policy(fitted):
    certificate = fitted.certify(*HELD_OUT, max_error=0.1)
    texts, labels = rows(300, seed=3)
    with pytest.raises(CertificationError):
        fitted.fit(texts, labels[::-1], max_error=0.05)
    assert fitted.certificate == certificate


def test_each_label_can_have_its_own_target(fitted):
    certificate = fitted.certify(*rows(1500, seed=1), max_error={"billing": 0.05, "technical": 0.25, "sales": None})
    billing, technical, sales = (each.threshold for each in certificate.by_label)
    assert (billing > technical, sales) == (True, None)
    assert "Never accepts ['sales']" in str(certificate)
    texts, labels = rows(1500, seed=2)
    predictions = fitted.batch(texts)
    assert accepted_error(predictions, labels, only="billing") <= 0.05
    assert {each["label"] for each in predictions} == {"billing", "technical", None}


def test_the_class_prior_decides_which_errors_count():
    # The model says billing every time: right for the rows' mix, and wrong for the real one.
    texts, labels = rows(1000, mix=(94, 3, 3))
    model = FakeModel(lambda _: {"billing": 0.9999, "sales": 0.00005, "technical": 0.00005})
    assert classifier(model).certify(texts, labels, max_error=0.15).coverage == 1
    with pytest.raises(CertificationError):
        classifier(model, class_prior=[1, 1, 1]).certify(texts, labels, max_error=0.15)


@pytest.mark.parametrize(
    "change",
    [
        {"max_prompts": 1},
        {"early_stop": False},
        {"min_confidence": 0.1},
        {"class_prior": [5, 1, 1]},
        {"instructions": ["Other?"]},
    ],
)
def test_any_change_to_the_policy_drops_the_certificate(fitted, change):
    fitted.certify(*HELD_OUT, max_error=0.1)
    [(name, value)] = change.items()
    configured, _ = fitted.configurable_fields(**{name: ConfigurableField(id="it")}).prepare(
        {"configurable": {"it": value}}
    )
    assert (configured.certificate, fitted.model_copy(update=change).certificate) == (None, None)
    setattr(fitted, name, value)
    assert fitted.certificate is None


def test_a_new_fit_drops_the_certificate(fitted):
    fitted.certify(*HELD_OUT, max_error=0.1)
    assert fitted.fit(*rows(50, seed=5)).certificate is None


def test_min_confidence_stays_a_floor_under_a_certificate():
    floor = stats.cost_threshold(error_cost=20, abstain_cost=1)
    assert classifier(min_confidence=floor).certify(*HELD_OUT, max_error=0.3).threshold == pytest.approx(0.95)


def test_unreadable_rows_are_never_counted_as_accepted():
    model = FakeModel(lambda text: {} if "7," in text else stated_odds(text))
    triage = classifier(model)
    certificate = triage.certify(*HELD_OUT, max_error=0.3)
    assert certificate.coverage == np.mean(["7," not in text for text in HELD_OUT[0]]) < 1
