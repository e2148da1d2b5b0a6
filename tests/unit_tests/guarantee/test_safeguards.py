"""Each test here fails when one safeguard of the guarantee is taken out."""

import copy
import math

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.example_selectors import LengthBasedExampleSelector, SemanticSimilarityExampleSelector
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import ConfigurableField
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import AzureChatOpenAI

from langchain_bayespe import (
    TGI,
    BayesPEClassifier,
    Cascade,
    Certificate,
    CertificationError,
    ConfigurationError,
    FakeModel,
    InputError,
    LoadError,
    RAGGuard,
    audit,
    evaluate,
    support_check,
)
from tests.golden.shapes import noisy
from tests.servers.models import ScriptedModel
from tests.servers.openai import OpenAIStandIn
from tests.support import TEAMS, WordEmbeddings, classifier, rows, tgi_server, varied_reply

HELD_OUT = rows(400, seed=1)
BY_NAME = FakeModel({team: team for team in TEAMS})
YES = FakeModel(lambda _: True)
QUESTIONS = [f"Question {number}?" for number in range(80)]


def named(team, count, wrong=0, tag=""):
    """Rows that are answered as this team, of which the first few wrongly."""
    return [f"{team} {tag} {row}" for row in range(count)], [TEAMS[TEAMS.index(team) - 1]] * wrong + [team] * (
        count - wrong
    )


def joined(*tables):
    return [[cell for table in tables for cell in table[column]] for column in (0, 1)]


def rows_needed(significance, max_error):
    return math.ceil(math.log(significance) / math.log(1 - max_error))


def test_a_certificate_covers_early_stopping():
    triage = noisy().fit(*rows(50))
    certificate = triage.certify(*HELD_OUT, max_error=0.1)
    predictions = triage.batch(HELD_OUT[0])
    wrong = [each["label"] != truth for each, truth in zip(predictions, HELD_OUT[1], strict=True) if each["label"]]
    assert len({each["calls"] for each in predictions}) > 1
    assert (certificate.coverage, certificate.observed_error) == pytest.approx((len(wrong) / 400, np.mean(wrong)))


def test_targets_per_label_share_the_significance_level():
    # With tied confidences all three starts test the same rows, and so pool their shares.
    table = joined(*(named(team, 28) for team in TEAMS))
    assert rows_needed(0.08, 0.1) <= 28 < rows_needed(0.08 / 3, 0.1)
    assert classifier(BY_NAME).certify(*table, max_error={"billing": 0.1, "technical": None, "sales": None})
    with pytest.raises(CertificationError, match="No threshold"):
        classifier(BY_NAME).certify(*table, max_error=dict.fromkeys(TEAMS, 0.1))


def test_an_audits_targets_share_the_chance_of_a_false_alarm():
    triage = classifier(BY_NAME)
    triage.certify(*joined(*(named(team, 100) for team in TEAMS)), max_error=dict.fromkeys(TEAMS, 0.05))
    result = audit(triage, *named("billing", 100, wrong=10, tag="new"))
    assert 0.05 / 3 < result.promises[0].p_value < 0.05
    assert result.holds


@pytest.mark.parametrize(("earlier", "significance"), [(0, 0.08), (1, 0.01), (2, 0.01 / 3), (3, 0.01 / 6)])
def test_each_later_try_gets_a_smaller_share(earlier, significance):
    def certifies(count):
        triage, table = classifier(BY_NAME), named("billing", count)
        for number in range(earlier):
            triage.certify(*table, max_error=0.5 + number / 10)
        try:
            return bool(triage.certify(*table, max_error=0.1))
        except CertificationError:
            return False

    assert (certifies(rows_needed(significance, 0.1) - 1), certifies(rows_needed(significance, 0.1))) == (False, True)


@pytest.mark.parametrize(("shared", "prefix", "counted"), [(5, "", False), (12, "", True), (30, "Re: ", True)])
def test_rows_that_overlap_a_tried_set_share_its_tries(tickets, shared, prefix, counted):
    triage, (texts, _) = classifier(FakeModel(lambda _: "billing")), tickets
    triage.certify(texts[:30], ["billing"] * 30, max_error=0.5)
    again = [prefix + text for text in texts[30 - shared : 60 - shared]]
    try:
        triage.certify(again, ["billing"] * 30, max_error=0.1)
    except CertificationError:
        assert counted
    else:
        assert not counted


def test_a_failed_try_says_that_tries_tighten_the_test_and_what_fresh_rows_allow():
    triage, table = classifier(BY_NAME), named("billing", 40, wrong=9)
    for max_error in (0.1, 0.2, 0.3):
        with pytest.raises(CertificationError) as caught:
            triage.certify(*table, max_error=max_error)
    assert "stricter, and this was try 3" in str(caught.value)
    assert classifier(BY_NAME).certify(*table, max_error=float(str(caught.value).split()[-1].rstrip(".")))


def test_a_cascade_counts_errors_by_its_stages_class_prior():
    table, model = (
        rows(1000, mix=(94, 3, 3)),
        FakeModel(lambda _: {"billing": 0.9999, "sales": 5e-5, "technical": 5e-5}),
    )
    assert Cascade([classifier(model)]).certify(*table, max_error=0.15).coverage == 1
    with pytest.raises(CertificationError):
        Cascade([classifier(model, class_prior=[1, 1, 1])]).certify(*table, max_error=0.15)


def guard(retriever=lambda _: [Document("A fact.")], answer_chain=lambda _: "An answer", **options):
    options = options if "answerable" in options else {"model": YES, "min_confidence": 0.5, **options}
    return RAGGuard(retriever=retriever, answer_chain=answer_chain, **options)


def certified(rag):
    rag.certify(QUESTIONS, lambda *_: True, max_error=0.1)
    return rag


def test_a_guard_is_not_certified_on_the_questions_that_a_check_was_fitted_on():
    fitting = [{"context": "Other text.", "question": each, "answer": "Another"} for each in QUESTIONS]
    with pytest.raises(CertificationError, match="used for fitting"):
        certified(guard(supported=support_check(YES, min_confidence=0.5).fit(fitting, [True] * 80)))


def test_nor_where_the_check_knows_its_rows_by_their_whole_text_as_format_1_does():
    rag = guard()
    rag.answerable.fit([{"context": "A fact.", "question": each} for each in QUESTIONS], [True] * 80)
    state = rag.answerable.state
    rag.answerable.state = state.model_copy(update={"ledger": state.ledger.model_copy(update={"traces": {}})})
    with pytest.raises(CertificationError, match="used for fitting"):
        certified(rag)


def test_a_guards_answers_are_generated_once_however_often_it_is_certified():
    asked = []
    rag = certified(guard(answer_chain=lambda request: asked.append(request["question"]) or "An answer"))
    rag.answerable.min_confidence = 0.6
    rag.certify(QUESTIONS, lambda *_: True, max_error=0.2)
    assert [asked.count(each) for each in QUESTIONS] == [1] * 80


def test_a_guard_or_cascade_that_is_built_again_keeps_its_certificate():
    rag, cascade = certified(guard()), Cascade([classifier()])
    cascade.certify(*HELD_OUT, max_error=0.1)
    assert guard(answerable=rag.answerable, supported=rag.supported).certificate == rag.certificate
    assert Cascade(cascade.stages).certificate == cascade.certificate
    Cascade([cascade.stages[0].model_copy(update={"min_confidence": 0.9}), classifier()]).certify(
        *rows(300, 2), max_error=0.3
    )
    cascade.stages[0].max_prompts = 1
    with pytest.raises(ConfigurationError, match="lost its certificate"):
        Cascade(cascade.stages).invoke("x")
    assert Cascade(cascade.drop_certificate().stages).invoke("x")["label"]


def test_a_stored_certificate_covers_the_same_unfitted_parts_built_anew():
    certificate = certified(guard()).certificate
    assert guard(certificate=certificate).certificate == certificate
    with pytest.raises(ConfigurationError, match="lost its certificate"):
        guard(certificate=certificate, min_confidence=0.6)


def test_a_chain_that_now_answers_otherwise_is_asked_again():
    settings = {"reply": "right"}
    rag = guard(answer_chain=lambda _: settings["reply"])
    rag.certify(QUESTIONS, lambda _, answer: answer == "right", max_error=0.1)
    settings["reply"] = "wrong"
    with pytest.raises(CertificationError):
        rag.certify(QUESTIONS, lambda _, answer: answer == "right", max_error=0.1)


def test_a_cascade_whose_stage_has_lost_its_certificate_loads_and_refuses(tmp_path):
    cascade = Cascade([classifier().fit(*rows(300), max_error=0.1), classifier()])
    cascade.stages[0].max_prompts = 1
    cascade.save(tmp_path / "file")
    with pytest.raises(ConfigurationError, match="lost its certificate"):
        Cascade.load(tmp_path / "file", model=cascade.stages[0].model).invoke("x")


def store(count=30, subject="refunds"):
    return InMemoryVectorStore.from_texts(
        [f"How {subject} {'a' * n} take long help plan" for n in range(count)], WordEmbeddings()
    )


def sampling(system, model):
    llm = FakeListChatModel(responses=["One", "Two", "Three"]).bind(model=model)
    return ChatPromptTemplate([SystemMessage(system), ("user", "{question}")]) | llm


def chain(template="{context} {question}", reply="An answer"):
    return ChatPromptTemplate.from_template(template) | FakeListChatModel(responses=[reply])


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ({"answer_chain": chain()}, {"answer_chain": chain("Guess: {question}")}, "answer chain"),
        ({"answer_chain": chain()}, {"answer_chain": chain(reply="Another")}, "answer chain"),
        (
            {"answer_chain": lambda r: QUESTIONS.index(r["question"]) * "x"},
            {"answer_chain": lambda r: QUESTIONS.index(r["question"]) * "y"},
            "answer chain",
        ),
        ({"retriever": store().as_retriever()}, {"retriever": store(subject="sheep").as_retriever()}, "retriever"),
        (
            {"retriever": store().as_retriever()},
            {"retriever": store().as_retriever(search_kwargs={"k": 3})},
            "retriever",
        ),
        ({"retriever": store().as_retriever()}, {"retriever": store(31).as_retriever()}, None),
        ({"answer_chain": lambda r: r["question"]}, {"answer_chain": lambda r: "".join(r["question"])}, None),
        ({"answer_chain": sampling("Be brief", "big")}, {"answer_chain": sampling("Be brief", "tiny")}, "answer chain"),
        ({"answer_chain": sampling("Be brief", "big")}, {"answer_chain": sampling("Guess", "big")}, "answer chain"),
        ({"answer_chain": sampling("Be brief", "big")}, {"answer_chain": sampling("Be brief", "big")}, None),
        (
            {"answer_chain": lambda r: "Unknown" if "Question" not in r["question"] else "Yes"},
            {"answer_chain": lambda r: "Unknown"},
            "answer chain",
        ),
    ],
)
def test_another_retriever_or_chain_is_noticed(before, after, changed, tmp_path):
    rag = certified(guard(**before))
    rag.save(tmp_path / "guard")
    live = {"retriever": lambda _: [Document("A fact.")], "answer_chain": lambda _: "An answer"} | after
    stored = Certificate.model_validate_json(rag.certificate.model_dump_json())
    for rebuild, error in (
        (lambda: RAGGuard.load(tmp_path / "guard", model=YES, **live), LoadError),
        (
            lambda: guard(answerable=rag.answerable, supported=rag.supported, certificate=stored, **live),
            ConfigurationError,
        ),
    ):
        if changed:
            with pytest.raises(error, match=changed):
                rebuild()
        else:
            assert rebuild().certificate == rag.certificate


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr("langchain_bayespe.running.recheck._LONGEST_PAUSE", 0)
    for pause in ("_NAMED_SECONDS", "_PROBED_SECONDS", "_READINGS_A_PROBE"):
        monkeypatch.setattr(f"langchain_bayespe.backends.remote.watch.{pause}", 0)


@pytest.mark.parametrize("kind", ["list", "vector store"])
def test_a_selector_that_gains_an_example_needs_a_new_certificate(at_once, kind, tmp_path):
    examples = [{"input": f"about {team}", "label": team} for team in TEAMS]
    selector = (
        LengthBasedExampleSelector(examples=examples, example_prompt=PromptTemplate.from_template("{input} {label}"))
        if kind == "list"
        else SemanticSimilarityExampleSelector.from_examples(
            examples, DeterministicFakeEmbedding(size=8), InMemoryVectorStore, k=1
        )
    )
    triage = classifier().with_demonstrations(selector=selector, k=1)
    triage.certify(*rows(100), max_error=0.3)
    selector.add_example({"input": "something else", "label": "sales"})
    assert triage.certificate is None
    with pytest.raises(ConfigurationError, match="example selector changed"):
        triage.invoke("x")
    triage.certify(*rows(100, 1), max_error=0.3)
    triage.save(tmp_path / "file")
    assert BayesPEClassifier.load(tmp_path / "file", model=triage.model, selector=selector).certificate


def test_another_embedding_model_behind_the_same_object_is_noticed(at_once):
    triage = classifier(embeddings=WordEmbeddings()).fit(*rows(20))
    triage.embeddings.salt = "another model"
    with pytest.raises(ConfigurationError, match="embeddings"):
        triage.invoke("x")


def test_other_weights_under_the_same_name_are_noticed_and_rounding_is_not(at_once, tmp_path):
    with tgi_server(model_sha=None) as server:
        triage = classifier(TGI(server.url), cache=tmp_path / "scores").fit(*rows(5))
        triage.save(tmp_path / "file")
        before = classifier(TGI(server.url), cache=tmp_path / "scores").label_scores(["x"])
        server.model = ScriptedModel(lambda prompt: [(token, value - 0.06) for token, value in varied_reply(prompt)])
        assert (triage.label_scores(["x"]) == before).all()
        server.model = ScriptedModel(lambda prompt: varied_reply(prompt + "other weights"))
        with pytest.raises(ConfigurationError, match="fixed prompts"):
            triage.invoke("x")
        with pytest.raises(LoadError, match="fixed prompts"):
            BayesPEClassifier.load(tmp_path / "file", model=TGI(server.url))
        assert (classifier(TGI(server.url), cache=tmp_path / "scores").label_scores(["x"]) != before).all()


class Azure(OpenAIStandIn):
    def _routes(self):
        from aiohttp import web

        return [web.post("/openai/deployments/{name}/chat/completions", self._route(self._chat))]


def test_another_deployment_is_another_model(tmp_path):
    def azure(server, deployment):
        return AzureChatOpenAI(azure_endpoint=server.url, azure_deployment=deployment, api_key="k", api_version="1")

    tree = {"": {"billing": 0.6, "sales": 0.4}}
    with Azure(tree.get) as server, Azure(tree.get) as elsewhere:
        classifier(azure(server, "large"), cache=tmp_path / "scores").fit(*rows(2)).save(tmp_path / "file")
        assert BayesPEClassifier.load(tmp_path / "file", model=azure(server, "large"))
        for other in (azure(server, "small"), azure(elsewhere, "large")):
            with pytest.raises(LoadError, match="deployment"):
                BayesPEClassifier.load(tmp_path / "file", model=other)
        classifier(azure(elsewhere, "large"), cache=tmp_path / "scores").fit(*rows(2))
        assert len(elsewhere.requests) == 10
    assert "127.0.0.1" not in (tmp_path / "file").read_text()


def test_any_change_closes_the_gate_and_undoing_it_opens_it_again():
    triage = classifier().fit(*rows(300), max_error=0.1)
    tunable = triage.configurable_fields(max_prompts=ConfigurableField(id="it")).with_config(configurable={"it": 1})
    few_shot = triage.with_demonstrations(*rows(9, seed=2))
    triage.class_prior = [5, 1, 1]
    for changed in (triage, tunable, few_shot):
        with pytest.raises(ConfigurationError, match="lost its certificate"):
            changed.invoke("x")
    triage.class_prior = None
    assert triage.certificate


@pytest.mark.parametrize(
    "change",
    [
        lambda triage: triage.class_prior.update(sales=50),
        lambda triage: triage.instructions.append("Who?"),
        lambda triage: triage.labels.__setitem__(0, "legal"),
    ],
)
def test_settings_cannot_be_changed_in_place(change):
    prior = dict.fromkeys(TEAMS, 1)
    triage = classifier(class_prior=prior)
    prior["sales"] = 50
    for each in (triage, copy.deepcopy(triage)):
        with pytest.raises(TypeError, match="Assign a new value"):
            change(each)
    triage.instructions += ["Who?"]
    assert len(triage.weights) == 2
    assert (triage.class_prior["sales"], triage.labels) == (1, TEAMS)


def test_a_true_label_that_the_classifier_lacks_is_an_error_in_an_audit():
    triage = classifier(BY_NAME)
    triage.certify(*named("billing", 100), max_error=0.05)
    texts, labels = named("billing", 100, tag="new")
    result = audit(triage, texts, ["legal"] * 20 + labels[20:])
    assert (result.holds, result.observed_error, result.new_label_rows) == (False, pytest.approx(0.2), 20)
    assert evaluate(triage, texts, ["legal"] * 20 + labels[20:]).audit == result
    with pytest.raises(InputError, match="Row 0"):
        audit(triage, texts, [None, *labels[1:]])


def test_what_cannot_fit_in_memory_is_refused_before_any_call():
    many = classifier(FakeModel({}), labels=range(1000), instructions=[f"Which, {n}?" for n in range(200)])
    with pytest.raises(ConfigurationError, match="at most 25 prompts"):
        many.fit(["a", "b"], [0, 1])
    many.method = "paper"
    with pytest.raises(InputError, match="at most 500 rows"):
        many.fit([f"text {n}" for n in range(501)], [0] * 501)
    assert not many.model.prompts


def test_a_file_that_would_not_load_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("langchain_bayespe.storage.file.MAX_BYTES", 2000)
    with pytest.raises(ConfigurationError, match="load refuses"):
        classifier().fit(*rows(20)).save(tmp_path / "file")
    assert not [*tmp_path.iterdir()]
