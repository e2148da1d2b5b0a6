"""What a release saved opens with the same answers and the same certificate."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from langchain_bayespe import (
    TGI,
    BayesPEClassifier,
    Cascade,
    Certificate,
    CertificationError,
    FakeModel,
    RAGGuard,
    ReviewQueue,
    stats,
)
from tests.golden import shapes
from tests.support import NoisyModel, WordEmbeddings, rows, stated_odds

FORMAT_1, *LATER_FORMATS = sorted(Path(__file__).parent.glob("format_*"))


@pytest.fixture(params=[FORMAT_1, *LATER_FORMATS], ids=lambda folder: folder.name)
def folder(request):
    return request.param


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


def assert_same(found, wanted):
    """Equal up to rounding. A later release may add keys."""
    if isinstance(wanted, dict):
        for key in wanted:
            assert_same(found[key], wanted[key])
    elif isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert found == pytest.approx(wanted, abs=1e-9)


def assert_as_saved(served, inputs, wanted):
    certificate = served.certificate and served.certificate.model_dump(mode="json")
    assert_same({"certificate": certificate, "answers": shapes.plain(served.batch(inputs))}, wanted)


@pytest.mark.parametrize("name", shapes.CLASSIFIERS)
def test_a_classifier_opens_and_survives_being_saved_again(folder, name, tmp_path):
    loaded = shapes.open_classifier(folder / f"{name}.json")
    loaded.save(tmp_path / f"{name}.json")
    for each in (loaded, shapes.open_classifier(tmp_path / f"{name}.json")):
        assert_as_saved(each, shapes.inputs_for(name), expected(folder, name))


def test_the_files_meet_early_stopping(folder):
    assert len({each["calls"] for each in expected(folder, "calibrated")["answers"]}) > 1


def test_a_file_remembers_its_rows_and_its_tries(folder):
    loaded = shapes.open_classifier(folder / "suggestions.json")
    for used in (shapes.FITTING, rows(20, seed=5)):
        with pytest.raises(CertificationError, match="used for fitting"):
            loaded.certify(*used, max_error=0.3)
    first = loaded.certificate
    assert loaded.certify(*shapes.HELD_OUT, max_error=first.max_error).threshold == first.threshold
    with pytest.raises(CertificationError):
        loaded.certify(*shapes.HELD_OUT, max_error=0.01)


def test_a_servers_scores_are_read_as_they_were_and_its_output_is_resumed(folder, tmp_path):
    whole, out = (folder / "predicted.csv").read_bytes(), tmp_path / "predicted.csv"
    out.write_bytes(whole[: len(whole) // 2])
    with shapes.server() as url:
        loaded = BayesPEClassifier.load(folder / "tgi.json", model=TGI(url))
        assert_as_saved(loaded, shapes.TEXTS, expected(folder, "tgi"))
        assert shapes.predict_command(folder, out, url) == 0
    assert out.read_bytes() == whole


def test_a_cascades_certificate_covers_its_saved_stages(folder):
    wanted = expected(folder, "cascade")
    stages = [shapes.open_classifier(folder / f"cascade_part_{number}.json") for number in range(2)]
    certificate = Certificate.model_validate_json(json.dumps(wanted["certificate"]))
    assert_as_saved(Cascade(stages, certificate=certificate), shapes.TEXTS, wanted)


def test_a_guards_certificate_covers_its_saved_checks(folder):
    wanted, model = expected(folder, "guard"), FakeModel(shapes.stated_chance)
    first, second = (BayesPEClassifier.load(folder / f"guard_part_{n}.json", model=model) for n in range(2))
    certificate = Certificate.model_validate_json(json.dumps(wanted["certificate"]))
    guard = shapes.guard(answerable=first, supported=second, certificate=certificate)
    assert_as_saved(guard, shapes.QUESTIONS[3::30], wanted)


@pytest.mark.parametrize("folder", LATER_FORMATS, ids=lambda folder: folder.name)
def test_the_shapes_that_format_1_lacked_open(folder):
    cascade = Cascade.load(folder / "cascade.json", model=NoisyModel(stated_odds))
    assert_as_saved(cascade, shapes.TEXTS, expected(folder, "cascade"))
    guard = RAGGuard.load(folder / "guard.json", model=FakeModel(shapes.stated_chance), **shapes.CHAIN)
    assert_as_saved(guard, shapes.QUESTIONS[3::30], expected(folder, "guard"))
    with shapes.server(grammar="masks", max_top_n_tokens=2) as url:
        masked = BayesPEClassifier.load(folder / "tgi_masked.json", model=TGI(url))
        assert_as_saved(masked, shapes.TEXTS, expected(folder, "tgi_masked"))
    for name, (_, live) in shapes.MEMBERS.items():
        assert_as_saved(BayesPEClassifier.load(folder / f"{name}.json", **live), shapes.TOPICAL, expected(folder, name))


@pytest.mark.parametrize("folder", LATER_FORMATS, ids=lambda folder: folder.name)
def test_the_other_kinds_of_file_open(folder, tmp_path):
    for name, (_, inputs, load) in shapes.OTHER_KINDS.items():
        assert_as_saved(load(folder / f"{name}.json"), inputs, expected(folder, name))
    queue = ReviewQueue(shutil.copy(folder / "queue.sqlite", tmp_path))
    assert queue.counts() == {"random": {"pending": 1, "resolved": 1}}
    assert queue.pending()[0].input["body"].page_content == "Hello"


@pytest.mark.parametrize("name", ["prompts", "embeddings", "paper"])
def test_a_combiner_opens(folder, name):
    combiner = stats.Combiner.model_validate_json((folder / f"combiner_{name}.json").read_text())
    scores, _, vectors = shapes.combiner_arrays()
    found = combiner.predict_proba(scores, vectors if name == "embeddings" else None)
    np.testing.assert_allclose(found[:5], expected(folder, f"combiner_{name}"))


def test_a_file_from_before_the_last_keys_of_format_1_opens():
    path = FORMAT_1 / "earliest_embeddings.json"
    loaded = BayesPEClassifier.load(path, model=FakeModel(stated_odds), embeddings=WordEmbeddings())
    assert loaded.certificate.max_error == 0.1
    for text, (label, confidence) in json.loads((FORMAT_1 / "earliest_answers.json").read_text()).items():
        prediction = loaded.invoke(text)
        assert (prediction["label"], prediction["confidence"]) == (label, pytest.approx(confidence))
