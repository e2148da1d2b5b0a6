import json

import pytest
from scipy.stats import binomtest

from langchain_bayespe import BayesPEClassifier, CertificationError, FakeModel, InputError, audit
from tests.support import classifier

UNSURE = {"billing": 0.4, "technical": 0.3, "sales": 0.3}
MODEL = FakeModel({"invoice": "billing", "crash": "technical", "quote": "sales", "hmm": UNSURE, "???": {}})


def table(batch, *groups):
    """Rows from groups of (cue, true label, count)."""
    pairs = [(cue, label) for cue, label, count in groups for _ in range(count)]
    return [f"{cue} {batch} {row}" for row, (cue, _) in enumerate(pairs)], [label for _, label in pairs]


FITTING = table("fit", ("invoice", "billing", 5), ("crash", "technical", 5), ("quote", "sales", 5))
CERTIFYING = table("certify", ("invoice", "billing", 80), ("crash", "technical", 80), ("hmm", "sales", 40))


def certified(max_error=0.05):
    triage = classifier(MODEL, instructions=["Which team?", "Route this."]).fit(*FITTING)
    triage.certify(*CERTIFYING, max_error=max_error)
    return triage


@pytest.mark.parametrize(("errors", "holds"), [(0, True), (9, True), (10, False)])
def test_only_errors_that_chance_does_not_explain_fail(errors, holds):
    groups = (
        ("invoice", "billing", 100 - errors),
        ("invoice", "sales", errors),
        ("hmm", "sales", 90),
        ("???", "sales", 10),
    )
    result = audit(certified(), *table("new", *groups))
    assert result.holds is holds
    assert (result.coverage, result.certificate.coverage) == (0.5, 0.8)
    assert result.promises[0].p_value == pytest.approx(binomtest(errors, 100, 0.05, "greater").pvalue)
    assert f"{errors} of 100 accepted rows are wrong" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["holds"] is holds


def test_accepting_nothing_is_no_pass():
    result = audit(certified(), *table("new", ("hmm", "billing", 30)))
    assert not result.holds
    assert result.observed_error is None
    assert "no row was accepted" in str(result)


def test_a_label_cannot_hide_behind_the_others():
    triage = certified({"billing": 0.05, "technical": 0.2, "sales": None})
    groups = ("invoice", "billing", 14), ("invoice", "sales", 6), ("crash", "technical", 150), ("quote", "billing", 9)
    result = audit(triage, *table("new", *groups))
    assert [(each.label, each.broken) for each in result.promises] == [("billing", True), ("technical", False)]
    assert not result.holds


def test_a_saved_classifier_remembers_which_rows_are_not_new(tmp_path):
    certified().save(tmp_path / "triage.json")
    loaded = BayesPEClassifier.load(tmp_path / "triage.json", model=MODEL)
    assert "200 of the rows were used for certifying" in str(audit(loaded, *CERTIFYING))
    with pytest.raises(InputError, match="used for fitting"):
        audit(loaded, *FITTING)


def test_it_needs_a_certificate_and_rows():
    with pytest.raises(CertificationError, match="no certificate"):
        audit(classifier(), *FITTING)
    with pytest.raises(InputError, match="no rows"):
        audit(certified(), [], [])
