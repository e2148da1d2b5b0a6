import numpy as np
import pytest

from langchain_bayespe import CertificationError, ConfigurationError, FakeModel, suggest_rows
from tests.support import WordEmbeddings, classifier, rows

TWO = ["Which team?", "Route this."]


def test_suggested_rows_are_unsure_and_cannot_certify():
    triage = classifier(instructions=TWO).fit(*rows(40, seed=1))
    certificate = triage.certify(*rows(100, seed=2), max_error=0.25)
    texts, labels = rows(100)
    picked = suggest_rows(triage, texts, n=10)

    confidence = triage.predict_proba(texts).max(axis=1)
    assert len(set(picked)) == 10
    assert confidence[picked].max() < np.median(confidence)
    assert suggest_rows(triage, texts, n=10) == picked
    assert triage.certificate == certificate
    with pytest.raises(CertificationError, match=r"10 of these rows .* suggested for labelling"):
        triage.certify(texts, labels, max_error=0.25)


def test_copies_and_labelled_rows_are_left_out():
    texts, labels = rows(12)
    triage = classifier().with_demonstrations(texts[:2], labels[:2], k=2).fit(texts[2:10], labels[2:10])
    assert suggest_rows(triage, [*texts, texts[11].upper()]) == [10, 11]
    assert suggest_rows(triage, []) == []


@pytest.mark.parametrize("embeddings", [None, WordEmbeddings()])
def test_one_kind_of_doubt_does_not_take_every_place(embeddings):
    torn = {"refund": {"billing": 0.5, "sales": 0.5}, "login": {"technical": 0.6, "billing": 0.4}}
    texts = [f"refund {number}" for number in range(10)] + ["login 1", "login 2"]
    picked = suggest_rows(classifier(FakeModel(torn), embeddings=embeddings), texts, n=2)
    assert {texts[row].split()[0] for row in picked} == {"refund", "login"}


def test_n_must_be_positive():
    with pytest.raises(ConfigurationError, match="at least 1"):
        suggest_rows(classifier(), ["a ticket"], n=0)
