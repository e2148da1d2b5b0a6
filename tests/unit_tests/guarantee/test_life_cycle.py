"""One contract for everything that can be certified."""

import asyncio
import json
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from langchain_core.documents import Document

from langchain_bayespe import (
    BayesPEClassifier,
    BayesPETagger,
    Cascade,
    CertificationError,
    ClaimCheck,
    ConfigurationError,
    FakeModel,
    InputError,
    LoadError,
    Monitor,
    RAGGuard,
    ReviewQueue,
    audit,
    compare,
    evaluate,
    suggest_rows,
)
from tests.golden.shapes import noisy, plain, stated_chance
from tests.support import TEAMS, NoisyModel, cases, rows, stated_odds, tagged


def retrieve(question):
    return [Document("Refunds take five days.")]


def answer(request):
    return "five days"


def questions(count, seed):
    """The last digit of each says whether its answer is right, which is as likely as it states."""
    rng = np.random.default_rng(seed)
    chances = rng.beta(2, 0.6, count).clip(0.01, 0.99)
    return [f"odds {chance:.6f} case {seed} {int(rng.random() < chance)}" for chance in chances]


def is_right(question, _):
    return question.endswith("1")


class Kind(NamedTuple):
    make: Callable
    load: Callable
    fitting: Callable = rows
    held_out: Callable = rows
    wrong: Callable = lambda labels: labels[::-1]


KINDS = {
    "classifier": Kind(noisy, lambda path: BayesPEClassifier.load(path, model=NoisyModel(stated_odds))),
    "cascade": Kind(
        lambda: Cascade([noisy(min_confidence=0.95, max_prompts=1), noisy(labels=["sales", "billing", "technical"])]),
        lambda path: Cascade.load(path, model=[NoisyModel(stated_odds)] * 2),
    ),
    "guard": Kind(
        lambda: RAGGuard(retriever=retrieve, answer_chain=answer, model=FakeModel(stated_chance), min_confidence=0.5),
        lambda path: RAGGuard.load(path, retriever=retrieve, answer_chain=answer, model=FakeModel(stated_chance)),
        fitting=lambda count, seed: (questions(count, seed), [is_right(each, "") for each in questions(count, seed)]),
        held_out=lambda count, seed: (questions(count, seed), is_right),
        wrong=lambda _: lambda *_: False,
    ),
    "claim check": Kind(
        lambda: ClaimCheck(FakeModel({})),
        lambda path: ClaimCheck.load(path, model=FakeModel({})),
        fitting=cases,
        held_out=cases,
        wrong=lambda spans: [False] * len(spans),
    ),
    "tagger": Kind(
        lambda: BayesPETagger(None, TEAMS),
        lambda path: BayesPETagger.load(path, model=None),
        fitting=tagged,
        held_out=tagged,
    ),
}


@pytest.fixture(params=KINDS)
def name(request):
    return request.param


@pytest.fixture
def kind(name):
    return KINDS[name]


@pytest.fixture
def certified(kind):
    fitted = kind.make().fit(*kind.fitting(50, 0))
    fitted.certify(*kind.held_out(400, 1), max_error=0.12)
    return fitted


def accepted(results):
    return [not each["abstain_reason"] for each in results]


def test_the_certificate_describes_what_is_served(kind, certified):
    inputs, _ = kind.held_out(400, 1)
    results = certified.batch(inputs)
    assert 0.2 < certified.certificate.coverage == np.mean(accepted(results)) < 1
    assert asyncio.run(certified.abatch(inputs[:9])) == results[:9]
    assert certified.as_tool().invoke(inputs[0] if isinstance(inputs[0], dict) else {"text": inputs[0]}) == results[0]
    assert pickle.loads(pickle.dumps(certified)).batch(inputs[:9]) == results[:9]


def test_one_file_opens_in_another_process_and_holds_no_row(name, kind, certified, tmp_path):
    certified.save(path := tmp_path / "file.json")
    program = (
        f"from {__name__.replace('test_life_cycle', '')}test_life_cycle import *; kind = KINDS[{name!r}];"
        f"loaded = kind.load({str(path)!r});"
        "print(json.dumps([str(loaded.certificate), plain(loaded.batch(kind.held_out(20, 2)[0]))]))"
    )
    expected = [str(certified.certificate), plain(certified.batch(kind.held_out(20, 2)[0]))]
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == expected
    assert "odds" not in path.read_text()
    with pytest.raises(CertificationError, match="used for fitting"):
        kind.load(path).certify(*kind.held_out(400, 0), max_error=0.3)
    for other in KINDS.keys() - {name}:
        with pytest.raises(LoadError, match=f"holds a {name}"):
            KINDS[other].load(path)


def test_a_new_fit_answers_nothing_until_it_is_certified_or_the_gate_is_dropped(kind, certified, tmp_path):
    inputs, _ = kind.held_out(20, 2)
    certified.fit(*kind.fitting(50, 3)).save(tmp_path / "file")
    loaded = kind.load(tmp_path / "file")
    for each in (certified, loaded):
        assert each.certificate is None
        with pytest.raises(ConfigurationError, match="drop_certificate"):
            each.batch(inputs)
    assert any(accepted(loaded.drop_certificate().batch(inputs)))
    certified.certify(*kind.held_out(400, 4), max_error=0.2)
    assert any(accepted(certified.batch(inputs)))


def test_it_is_audited(kind, certified):
    inputs, truth = kind.held_out(300, 2)
    assert audit(certified, inputs, truth).holds
    assert not audit(certified, inputs, kind.wrong(truth)).holds
    with pytest.raises(InputError, match="used for fitting"):
        audit(certified, *kind.held_out(50, 0))


def test_it_is_evaluated_and_reported_on(kind, certified, tmp_path):
    inputs, truth = kind.held_out(100, 2)
    result = evaluate(certified, inputs, truth)
    assert (result.protocol, result.audit) == ("held-out", audit(certified, inputs, truth))
    assert result.operating_point.coverage == np.mean(accepted(certified.batch(inputs)))
    result.save_report(tmp_path / "report.html")
    assert "Certified" in (tmp_path / "report.html").read_text()
    assert "estimate" in evaluate(kind.make(), *kind.held_out(200, 2), max_error=0.3).verdict


def test_it_is_monitored(kind, certified):
    results = certified.batch(kind.held_out(400, 2)[0])
    monitor = Monitor(results[:200], window=200)
    (certified | monitor.observe).batch(kind.held_out(200, 3)[0])
    assert not monitor.check().moved
    monitor.observe([each for each in results if each["abstain_reason"]] * 3)
    assert "abstentions" in str(monitor.check())


def test_it_is_compared_with_another_version(kind, certified):
    inputs, truth = kind.held_out(150, 2)
    same = compare(certified, certified, inputs, truth)
    assert (same.verdict, same.changes, same.old) == ("unclear", [], same.new)
    assert 1 - same.old["abstained"] == pytest.approx(np.mean(accepted(certified.batch(inputs))))


def test_a_review_queue_makes_its_next_version(name, kind, certified, tmp_path):
    queue, (inputs, truth) = ReviewQueue(tmp_path / "queue"), kind.held_out(350, 2)
    truth = [["five days"] * is_right(each, "") for each in inputs] if name == "guard" else truth
    assert queue.watch(certified, share=1).batch(inputs) == certified.batch(inputs)
    for review, label in zip(queue.pending(1000), truth, strict=True):
        queue.resolve(review.id, label)
    version = queue.refit(certified, max_error=0.25)
    assert (version.certificate.rows, version.version != certified.version) == (300, True)
    assert version.invoke(inputs[0])["version"] == version.version


def test_suggested_rows_cannot_certify_it(kind, certified):
    inputs, truth = kind.held_out(200, 2)
    assert len(set(suggest_rows(certified, inputs, n=5))) == 5
    with pytest.raises(CertificationError, match="5 of these rows"):
        certified.certify(inputs, truth, max_error=0.3)


def test_a_group_that_was_fitted_on_cannot_certify(kind):
    fitted = kind.make().fit(*kind.fitting(50, 0), groups=[f"customer {row % 25}" for row in range(50)])
    with pytest.raises(CertificationError, match="groups"):
        fitted.certify(*kind.held_out(300, 1), max_error=0.3, groups=[f"customer {row % 30}" for row in range(300)])


def test_a_cascade_splits_its_own_rows_and_is_cross_validated_on_them():
    cascade = KINDS["cascade"].make().fit(*rows(400), max_error=0.2)
    assert cascade.certificate.rows == 300
    result = evaluate(cascade, *rows(400), folds=2)
    assert (result.protocol, list(result.methods)) == ("cross-validation", ["stage_0", "stage_1", "ours"])
    assert min(each.metrics["accuracy"].value for each in result.methods.values()) > 0.6
