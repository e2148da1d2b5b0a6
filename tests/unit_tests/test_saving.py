import json
import subprocess
import sys

import pytest

from langchain_bayespe import TGI, BayesPEClassifier, FakeModel, LoadError
from tests.support import WordEmbeddings, classifier, rows, stated_odds, tgi_server
from tests.unit_tests.test_classifier import METHODS, Colour

TEXTS = rows(20, seed=9)[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "triage.json"


def load(path, **live):
    return BayesPEClassifier.load(path, **{"model": FakeModel(stated_odds), **live})


@pytest.mark.parametrize("method", METHODS)
def test_loading_gives_the_same_predictions(path, method):
    triage = classifier(method=method, max_prompts=3, min_confidence=0.7, class_prior=[3, 2, 1]).fit(*rows(40))
    triage.save(path)
    assert load(path).batch(TEXTS) == triage.batch(TEXTS)
    assert [each.name for each in path.parent.iterdir()] == [path.name]


def test_the_certificate_is_saved_and_the_rows_are_not(path):
    texts, labels = rows(400)
    triage = classifier(class_prior=[1, 1, 1]).fit(texts, labels, max_error=0.1)
    triage.save(path)
    assert triage.certificate is not None
    assert load(path).certificate == triage.certificate
    assert load(path).batch(TEXTS) == triage.batch(TEXTS)
    assert "odds" not in path.read_text()


@pytest.mark.parametrize("labels", [[True, False], [1, 2], Colour, {"да": "yes", "нет": "no"}])
def test_labels_keep_their_types_and_words(path, labels):
    unfitted = classifier(FakeModel({}), labels=labels)
    unfitted.save(path)
    loaded = load(path, model=FakeModel({}))
    assert (repr(loaded.invoke("x")), loaded.render("x")) == (repr(unfitted.invoke("x")), unfitted.render("x"))


def test_the_embeddings_must_be_the_same(path):
    triage = classifier(embeddings=WordEmbeddings()).fit(*rows(30))
    triage.save(path)
    assert load(path, embeddings=WordEmbeddings()).batch(TEXTS) == triage.batch(TEXTS)
    for other in (None, WordEmbeddings("other")):
        with pytest.raises(LoadError, match="embeddings"):
            load(path, embeddings=other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_id": "other/model"}, "name"),
        ({"model_sha": "f" * 40}, "revision"),
        ({"max_top_n_tokens": 20}, "top_tokens"),
    ],
)
def test_another_model_is_refused_and_no_address_or_key_is_stored(path, change, message):
    with tgi_server() as server:
        classifier(TGI(server.url, token="sesame")).fit(*rows(5)).save(path)
    assert "sesame" not in path.read_text()
    assert "127.0.0.1" not in path.read_text()
    with tgi_server(**change) as other, pytest.raises(LoadError, match=message):
        load(path, model=TGI(other.url))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: '{"hello": 1}', "not a saved classifier"),
        (lambda text: text.replace("technical", "technica1"), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer"),
    ],
)
def test_a_bad_file_is_refused(path, damage, message):
    classifier().fit(*rows(5)).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(LoadError, match=message):
        load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    classifier().save(path)
    before = path.read_bytes()

    def disk_full(_):
        raise OSError("No space left")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        classifier().fit(*rows(5)).save(path)
    assert ([*path.parent.iterdir()], path.read_bytes()) == ([path], before)


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, a later save removes the draft.")
def test_a_killed_save_leaves_nothing_behind(tmp_path):
    script = "import os, sys, tests.support as s; os.fsync = lambda _: os._exit(9); s.classifier().save(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "file"]).returncode == 9
    assert not list(tmp_path.iterdir())
