import asyncio
import random
import re
from uuid import uuid4

import numpy as np
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableGenerator, RunnableLambda, RunnableWithMessageHistory
from langgraph.graph import START, MessagesState, StateGraph

from langchain_bayespe import (
    TGI,
    CertificationError,
    ClaimCheck,
    ConfigurationError,
    FakeModel,
    InputError,
    InputTooLongError,
    LoadError,
    ModelError,
    RAGGuard,
    RelevanceFilter,
    answerable_check,
    support_check,
)
from langchain_bayespe.guards.rag.gold import judges
from tests.support import cases, generations, logs, tgi_server

REFUNDS = Document("Refunds take five days.", metadata={"source": "refunds.md"})


def reads(text):
    """Yes if the context holds the question's subject and the answer."""
    if len(text) > 1000:
        return InputTooLongError("too long")
    context, _, rest = text.partition("Question: ")
    question, _, answer = rest.partition("\nAnswer: ")
    return all(part.strip("?.").rpartition("\n")[2] in context for part in (question, answer))


def guard(documents=(REFUNDS,), answer=lambda _: "five days", **options):
    options = {"model": FakeModel(reads), "min_confidence": 0.8, **options}
    return RAGGuard(retriever=lambda _: list(documents), answer_chain=answer, **options)


def test_a_supported_answer_comes_with_its_sources():
    requests = []
    rag = guard(answer=lambda request: requests.append(request) or "five days")
    assert rag.invoke({"question": "Refunds?", "user": 7}) == {
        "answer": "five days",
        "output": "five days",
        "claims": [
            {"text": "five days", "start": 0, "end": 9, "probability": pytest.approx(1, abs=0.01), "source": REFUNDS}
        ],
        "citations": [REFUNDS],
        "abstain_reason": None,
        "confidence": pytest.approx(0.99, abs=0.05),
        "sources": [REFUNDS],
        "fallback_output": None,
        "version": rag.version,
    }
    assert requests == [{"question": "Refunds?", "user": 7, "context": REFUNDS.page_content, "documents": [REFUNDS]}]
    assert asyncio.run(rag.abatch(["Refunds?", "Mars?"])) == rag.batch(["Refunds?", "Mars?"])


def test_nothing_is_generated_for_an_unanswerable_question():
    result = guard(answer=lambda _: 1 / 0, on_abstain=lambda question: f"escalated {question}").invoke("Mars?")
    assert (result["answer"], result["abstain_reason"], result["sources"]) == (None, "unanswerable", [REFUNDS])
    assert (result["confidence"] < 0.1, result["fallback_output"]) == (True, "escalated Mars?")


@pytest.mark.parametrize("answer", ["two years", " ", {"answer": ""}])
def test_an_unsupported_answer_is_withheld(answer):
    result = guard(answer=lambda _: answer).invoke("Refunds?")
    assert (result["answer"], result["abstain_reason"]) == (None, "unsupported")


@pytest.mark.parametrize("documents", [[], [Document(" ")]])
def test_empty_retrieval_abstains_without_a_model_call(documents):
    model = FakeModel(reads)
    assert (guard(documents, model=model).invoke("Refunds?")["abstain_reason"], model.prompts) == ("no_documents", [])


def test_the_checkers_context_never_limits_the_chains():
    filler, requests = [Document("Nothing to see here. " * 50)] * 6, []
    documents = [Document("Refunds are paid by card."), *filler, Document("It takes five days.")]
    for supported in (None, support_check(FakeModel(reads), min_confidence=0.8)):
        result = guard(documents, lambda request: requests.append(request) or "five days", supported=supported).invoke(
            "Refunds?"
        )
        assert (result["answer"], result["sources"], requests[-1]["documents"]) == ("five days", documents, documents)


def test_a_certificate_of_format_1_keeps_the_halving_that_it_was_earned_with():
    rag = guard(
        [Document("Nothing. " * 100), REFUNDS, Document("Nothing. " * 100)],
        supported=support_check(FakeModel(reads), min_confidence=0.8),
    )
    old = rag.certify([f"Refunds{'?' * n}" for n in range(1, 41)], lambda *_: True, max_error=0.95).model_copy(
        update={"signatures": {}}
    )
    again = guard(
        rag.invoke("Refunds?")["sources"],
        answerable=rag.answerable,
        supported=rag.supported,
        model=None,
        min_confidence=None,
        certificate=old,
    )
    assert len(again.invoke("Refunds?")["sources"]) == 2


CHAT = [("user", "Refunds?"), ("assistant", "Yes, we give them."), ("user", "How long?")]


@pytest.mark.parametrize(
    "asked", [CHAT, {"messages": CHAT, "tenant": "acme"}, {"question": "How long?", "chat_history": CHAT[:2]}]
)
def test_a_follow_up_arrives_with_what_came_before(asked):
    seen, model = {}, FakeModel(lambda _: True)

    def retrieve(query, config):
        seen.update(query=query, tenant=config["configurable"].get("tenant"))
        return [Document("It takes five days.", metadata={"title": "Refund policy"})]

    rag = RAGGuard(
        retriever=retrieve,
        answer_chain=lambda request: seen.update(request) or "five days",
        model=model,
        min_confidence=0.8,
    )
    assert rag.invoke(asked)["answer"] == "five days"
    assert (seen["query"], seen["question"], len(seen["history"])) == ("Refunds?\nHow long?", "How long?", 2)
    assert seen["tenant"] == ("acme" if "tenant" in asked else None)
    assert all("Refund policy" in text for text in (seen["context"], *model.prompts))


def test_a_rewriter_makes_a_follow_up_stand_alone():
    requests = []
    rag = guard(
        rewriter=lambda request: requests.append(request) or "Refunds?", answer=lambda request: request["question"][:-1]
    )
    assert [each["answer"] for each in rag.batch([CHAT, "Refunds?"])] == ["Refunds"] * 2
    assert ["we give them" in each for each in requests] == [True]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_abstention_stays_in_the_chats_history():
    history = InMemoryChatMessageHistory()
    chat = RunnableWithMessageHistory(
        guard(), lambda _: history, input_messages_key="question", history_messages_key="history"
    )
    chat.invoke({"question": "Mars?"}, {"configurable": {"session_id": "1"}})
    assert [each.text for each in history.messages] == ["Mars?", "I don't know."]


MIXED = "Refunds take five days. Pigs fly.\n1. Cows sing.\n2. Refunds take five days."


def test_unsupported_sentences_can_be_dropped():
    result = guard(answer=lambda _: AIMessage(MIXED), on_unsupported="drop").invoke("Refunds?")
    assert result["answer"].text == result["output"] == "Refunds take five days.\n2. Refunds take five days."
    assert ([each["source"] for each in result["claims"]], result["citations"]) == (
        [REFUNDS, None, None, REFUNDS],
        [REFUNDS],
    )
    assert (
        guard(answer=lambda _: "Pigs fly.", on_unsupported="drop").invoke("Refunds?")["abstain_reason"] == "unsupported"
    )
    whole = guard(answer=lambda _: MIXED).invoke("Refunds?")
    assert (whole["abstain_reason"], "Pigs" in repr(whole)) == ("unsupported", False)


@pytest.mark.parametrize(("on_unsupported", "shown"), [("drop", 2), ("abstain", 1)])
def test_sentences_stream_once_they_have_passed(on_unsupported, shown):
    written = []

    def write(requests):
        for word in re.findall(r"\S+\s*", MIXED):
            written.append(word)
            yield word

    rag = guard(answer=RunnableGenerator(write), on_unsupported=on_unsupported, on_abstain=lambda _: "Ask us.")
    events = rag.stream_sentences("Refunds?")
    assert (next(events)["sentence"]["text"], len(written)) == ("Refunds take five days.", 5)
    *more, last = events
    assert (1 + len(more), last["result"]) == (shown, rag.invoke("Refunds?"))
    assert (last["result"]["output"] == "Ask us.") == (on_unsupported == "abstain")

    async def collect():
        llm = RunnableLambda(lambda request: request["question"]) | FakeListChatModel(responses=[MIXED])
        return [each async for each in guard(answer=llm, on_unsupported=on_unsupported).astream_sentences("Refunds?")]

    assert len(asyncio.run(collect())) == shown + 1


@pytest.mark.parametrize("on_unsupported", ["abstain", "drop"])
def test_gold_answers_calibrate_and_certify_it(on_unsupported, tmp_path):
    inputs, spans = cases(700)
    known = {each["question"]: each for each in inputs}
    gold = [None if wrong else [each["answer"].upper()[:11], "zzz"] for each, wrong in zip(inputs, spans, strict=True)]
    generated, questions = [], [*known]
    live = {
        "retriever": lambda question: known[question]["context"] if question in known else [],
        "answer_chain": lambda request: (
            generated.append(request["question"]) or known.get(request["question"], {}).get("answer")
        ),
        "model": FakeModel(lambda _: {True: 0.2, False: 0.8}),  # Unfitted, it would refuse everything.
    }
    rag = RAGGuard(**live, min_confidence=0.3, on_unsupported=on_unsupported).fit(questions[:100], gold[:100])
    results = rag.batch(questions[500:])
    right = [
        bool(answers and answers[0].lower() in each["output"].lower())
        for each, answers in zip(results, gold[500:], strict=True)
    ]
    assert np.mean([each["confidence"] for each in results]) == pytest.approx(np.mean(right), abs=0.1)
    with pytest.raises(CertificationError, match="used for fitting"):
        rag.certify(questions[:300], gold[:300], max_error=0.2)
    generated.clear()
    for max_error in (0.2, 0.25):
        certificate = rag.certify(questions[100:500], gold[100:500], max_error=max_error)
    assert (certificate.coverage > 0.4, max(map(generated.count, questions))) == (True, 1)
    rag.save(tmp_path / "guard.json")
    assert RAGGuard.load(tmp_path / "guard.json", **live).batch(questions[500:520]) == rag.batch(questions[500:520])


def test_failures_are_errors_and_not_abstentions():
    with pytest.raises(ModelError):
        guard(model=FakeModel(lambda _: ModelError("down"))).invoke("Refunds?")
    too_long, empty, fine = guard().batch(["why " * 500, "", "Refunds?"], return_exceptions=True)
    assert (type(too_long), "question" in str(empty), fine["answer"]) == (InputTooLongError, True, "five days")
    with pytest.raises(ConfigurationError, match="no threshold"):
        guard(min_confidence=None)


@pytest.mark.parametrize("wrap", [lambda llm: llm, lambda llm: llm.bind(stop=["z"]), lambda llm: llm.with_retry()])
def test_a_withdrawn_answer_was_never_streamed(wrap):
    llm = wrap(FakeListChatModel(responses=["two years"]))
    rag = guard(answer=RunnableLambda(lambda request: request["question"]) | llm)

    async def events():
        return [event async for event in rag.astream_events("Refunds?")]

    assert "two years" not in repr(asyncio.run(events()))
    graph = StateGraph(MessagesState).add_node("rag", lambda _: rag.invoke("Refunds?") and {}).add_edge(START, "rag")
    assert list(graph.compile().stream({"messages": []}, stream_mode="messages")) == []


def test_a_callback_handler_hears_of_the_answer_call_but_gets_no_tokens():
    class Listener(BaseCallbackHandler):
        def on_llm_new_token(self, *_, **__):
            heard.append("token")

        def on_llm_end(self, response, **__):
            heard.append(response.generations[0][0].text)

    heard, llm = [], FakeListChatModel(responses=["two years"])
    rag = guard(answer=lambda request: "".join(chunk.text for chunk in llm.stream(request["question"])))
    assert rag.invoke("Refunds?", {"callbacks": [Listener()]})["answer"] is None
    assert (heard.count("two years"), heard.count("token")) == (1, 0)


def test_a_retriever_that_returns_something_else_fails_that_question_alone():
    found = {"Refunds?": [REFUNDS], "Scored?": [(REFUNDS, 0.9)]}
    rag = RAGGuard(retriever=found.get, answer_chain=lambda _: "five", model=FakeModel(reads), min_confidence=0.8)
    fine, failed = rag.batch([*found], return_exceptions=True)
    assert (fine["answer"], "returned a tuple" in str(failed)) == ("five", True)


async def judged_later(question, answer):
    return False


@pytest.mark.parametrize("is_right", [judged_later, lambda *_: "no", [False] * 50])
def test_only_a_boolean_says_that_an_answer_is_right(is_right):
    with pytest.raises(ConfigurationError, match="is_right"):
        guard(model=FakeModel(lambda _: True)).certify([f"Why {n}?" for n in range(50)], is_right, max_error=0.1)


@pytest.mark.parametrize("answers", [["five days"] * 2, [("five days", "perhaps")] * 2])
def test_a_failed_fit_changes_neither_check(answers):
    rag = guard()
    with pytest.raises(InputError):
        rag.fit(["Refunds?", "Mars?"], [True, False], answers=answers)
    assert not rag.ledger.fitted


def test_a_long_context_is_sent_once_before_the_other_prompts_reuse_it():
    context = "Refunds take five days. " * 60
    with tgi_server(lambda _: logs(no=0.9, yes=0.1), latency=0.05) as server:
        guard([Document(context)], model=TGI(server.url)).invoke("Refunds?")
    shared = {each.body["inputs"].partition("Question: Refunds?")[0] for each in generations(server)}
    assert (len(shared), len(generations(server)), server.peak_in_flight) == (1, 3, 2)


def test_the_guard_is_fitted_and_certified_end_to_end():
    def questions(count, seed):
        rng = random.Random(seed)
        chances = [rng.choice([rng.uniform(0.5, 0.8), rng.uniform(0.97, 0.999), 0.05]) for _ in range(count)]
        return {f"odds {chance:.6f} case {seed}-{case}": rng.random() < chance for case, chance in enumerate(chances)}

    def stated(text):
        chance = float(re.search(r"odds ([\d.]+)", text)[1])
        return {True: chance, False: 1 - chance}

    fitting, held_out, traffic = questions(100, 0), questions(900, 1), questions(600, 2)
    rag = guard(model=FakeModel(stated), min_confidence=0.5)
    rag.fit([*fitting], [*fitting.values()], answers=[("five days", right) for right in fitting.values()])
    assert len(rag.supported.ledger.fitted) == 100
    with pytest.raises(CertificationError, match="used for fitting"):
        rag.certify([*fitting], lambda question, _: fitting[question], max_error=0.1)
    certificate = rag.certify([*held_out], lambda question, _: held_out[question], max_error=0.1)
    right = [
        stated(each)[True] for each, result in zip(traffic, rag.batch([*traffic]), strict=True) if result["answer"]
    ]
    assert len(right) / len(traffic) == pytest.approx(certificate.coverage, abs=0.06)
    assert sum(right) / len(right) >= 0.9
    rag.answerable.min_confidence = 0.6
    assert rag.certificate is None


@pytest.mark.parametrize(
    ("gold", "answer", "is_right"),
    [
        *(
            (gold, answer, False)
            for gold, answer in [("六天", "十六天"), ("five days", "twenty-five days"), ("-5", "It is 5.")]
        ),
        *((gold, answer, False) for gold, answer in [("vitamin A", "vitamin D"), ("C++", "Use C#."), ("$5", "5%")]),
        *((gold, answer, False) for gold, answer in [("दिन", "दान"), ("yes", {"yes": False}), ("5", "-5")]),
        *((gold, answer, True) for gold, answer in [(1998.0, "In 1998."), ("The Café", "a cafe!"), ("5", "3-5 days")]),
        *(
            (gold, answer, True)
            for gold, answer in [("六天", "需要六天。"), ("1000", "$1,000"), ("yes", {"ok": "yes"})]
        ),
    ],
)
def test_a_gold_answer_matches_only_what_means_the_same(gold, answer, is_right):
    assert judges([gold], 1)[0]("Question?", answer) is is_right


def test_a_fit_on_gold_answers_leaves_a_guard_with_a_certified_check_cautious():
    check = ClaimCheck(None)
    check.certify(*cases(200), max_error=0.3)
    first = answerable_check(FakeModel(lambda _: True), min_confidence=0.5)
    rag = guard(model=None, min_confidence=None, answerable=first, supported=check)
    rag.fit([f"Question {number}?" for number in range(30)], ["a year"] * 30)
    assert rag.invoke("Refunds?")["answer"] is None


def test_a_tenant_of_any_type_reaches_the_retriever():
    seen, tenant = [], uuid4()
    rag = RAGGuard(
        retriever=lambda query, config: seen.append((query, config["configurable"])) or [],
        answer_chain=str,
        model=FakeModel(reads),
        min_confidence=0.5,
    )
    rag.invoke({"question": "Refunds?", "tenant": tenant, "teams": ["a", "b"]})
    rag.invoke({"input": "How long?", "chat_history": [("user", "Refunds?"), ("assistant", "Yes.")]})
    rag.invoke({"question": [HumanMessage("Refunds?")]})
    assert seen[0] == ("Refunds?", {"tenant": tenant, "teams": ["a", "b"]})
    assert [query for query, _ in seen[1:]] == ["Refunds?\nHow long?", "Refunds?"]


def dropping(answer):
    return guard(
        [Document("Refunds take five days. It costs three euros. The desk opens at eight.")],
        RunnableLambda(lambda _: "") | FakeListChatModel(responses=[answer]),
        model=None,
        min_confidence=None,
        answerable=answerable_check(FakeModel(lambda _: True), min_confidence=0.5),
        supported=ClaimCheck(None, min_confidence=0.6),
        on_unsupported="drop",
    )


def test_quoted_sentences_are_streamed_once():
    answer = 'The desk opens at eight. "Refunds take five days. It costs three euros." The desk opens at eight.'
    *sentences, last = dropping(answer).stream_sentences("How long?")
    assert " ".join(each["sentence"]["text"] for each in sentences) == last["result"]["output"] == answer


def test_an_agent_is_not_shown_what_was_dropped():
    found = str(dropping("Refunds take five days. Zebras fly over 99 planets.").as_tool().invoke({"text": "How long?"}))
    assert ("five days" in found, "Zebras" in found) == (True, False)


@pytest.mark.parametrize(
    "change", [{"top_n": 2}, {"check": answerable_check(FakeModel(lambda _: True), min_confidence=0.2)}]
)
def test_a_change_to_a_relevance_filter_is_noticed(change, tmp_path):
    def live(**settings):
        relevant = RelevanceFilter(**{"check": answerable_check(FakeModel(lambda _: True)), "top_n": 4, **settings})
        return {"retriever": relevant.after(lambda _: [REFUNDS]), "answer_chain": lambda _: "five days", "model": model}

    model = FakeModel(lambda _: True)
    rag = RAGGuard(**live(), min_confidence=0.5)
    rag.certify([f"Question {number}?" for number in range(99)], ["five days"] * 99, max_error=0.3)
    rag.save(tmp_path / "guard")
    assert RAGGuard.load(tmp_path / "guard", **live()).certificate
    with pytest.raises(LoadError, match="retriever"):
        RAGGuard.load(tmp_path / "guard", **live(**change))
