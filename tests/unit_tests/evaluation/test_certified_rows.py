"""Which rows a certificate is tested on."""

import pytest

from langchain_bayespe import InputError, audit, evaluate, suggest_rows
from tests.support import classifier, rows


def certified(mix=(1, 1, 1), **settings):
    triage = classifier(**settings).fit(*rows(50, mix=mix))
    triage.certify(*rows(900, 1, mix), max_error=0.2)
    return triage


def test_a_rare_label_costs_an_audit_no_rows_unless_the_mix_differs():
    triage = certified((60, 38, 2), class_prior=[60, 38, 2])
    assert audit(triage, *rows(200, 2, (60, 38, 0))).rows == 200
    balanced = audit(triage, *rows(200, 2))
    assert balanced.rows + balanced.dropped_rows == 200
    assert f"{balanced.dropped_rows} more rows were left out" in " ".join(balanced.findings)
    with pytest.raises(InputError, match="technical"):
        audit(triage, *rows(200, 2, (1, 0, 1)))


def test_a_frequent_fitted_text_does_not_keep_the_certificate_from_being_tested():
    triage, (seen, seen_labels), (texts, labels) = certified(), rows(50), rows(100, 2)
    table = [*texts, *seen[:1] * 2], [*labels, *seen_labels[:1] * 2]
    assert evaluate(triage, *table).audit == audit(triage, *table)
    assert evaluate(triage, seen * 2, seen_labels * 2).protocol == "cross-validation"


def test_an_evaluation_says_when_it_leaves_the_certificate_untested():
    triage, (texts, labels) = certified(), rows(60, 2)
    suggest_rows(triage, texts, n=5)
    result = evaluate(triage, texts, labels)
    assert result.audit is None
    assert any("not tested here" in note for note in result.notes)
