import asyncio
import random
import re

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph

from langchain_bayespe import (
    TGI,
    CertificationError,
    ConfigurationError,
    FakeModel,
    InputError,
    InputTooLongError,
    ModelError,
    RAGGuard,
)
from tests.support import generations, logs, tgi_server

REFUNDS = Document("Refunds take five days.", metadata={"source": "refunds.md"})


def reads(text):
    """Yes if the context holds the question's subject and the answer."""
    if len(text) > 1000:
        return InputTooLongError("too long")
    context, _, rest = text.partition("Question: ")
    question, _, answer = rest.partition("\nAnswer: ")
    return all(part.strip("?") in context for part in (question, answer))


def guard(documents=(REFUNDS,), answer=lambda _: "five days", **options):
    options = {"model": FakeModel(reads), "min_confidence": 0.8, **options}
    return RAGGuard(retriever=lambda _: list(documents), answer_chain=answer, **options)


def test_a_supported_answer_comes_with_its_sources():
    requests = []
    rag = guard(answer=lambda request: requests.append(request) or "five days")
    assert rag.invoke({"question": "Refunds?", "user": 7}) == {
        "answer": "five days",
        "abstain_reason": None,
        "confidence": pytest.approx(0.99, abs=0.05),
        "sources": [REFUNDS],
        "fallback_output": None,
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


def test_more_context_than_the_model_takes_is_searched_in_parts():
    filler = "Nothing to see here. " * 150
    documents = [Document(filler), Document(filler + REFUNDS.page_content + filler, metadata={"source": "long.md"})]
    result = guard(documents).invoke("Refunds?")
    [source] = result["sources"]
    assert (result["answer"], source.metadata) == ("five days", {"source": "long.md"})
    assert REFUNDS.page_content in source.page_content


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
    assert (rag.answerable.state.fit, rag.supported.state.fit) == (None, None)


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
    assert rag.supported.invoke({"context": "c", "question": "odds 0.5", "answer": "a"})["calibrated"]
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
