import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AutoModeMiddleware, ModelChoice, ModelRouterMiddleware
from langchain_core.decisions import Box, Choice, Noul, Score
from langchain_core.language_models import FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from langchain_bayespe import (
    BayesPEDecisionModel,
    ConfidenceMiddleware,
    ConfigurationError,
    FakeModel,
    InputTooLongError,
    ModelError,
    reply_check,
)
from tests.support import QUESTION, TEAMS, classifier, rows

ASK = {"messages": [("user", "Refund order 7")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, *_, **__):
        return self


def says(*replies):
    return Scripted(responses=[AIMessage(each) if isinstance(each, str) else each for each in replies])


def refunds(order):
    return AIMessage("", tool_calls=[{"name": "refund", "args": {"order": order}, "id": f"call-{order}"}])


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def tools(refunded):
    @tool
    def refund(order: int) -> str:
        """Refund an order."""
        refunded.append(order)
        return "ok"

    return [refund]


def judge(**answers):
    def verdict(text):
        reply = text.partition("Reply: ")[2]
        return answers.get("always") or not ("wrong" in reply or "666" in reply)

    return reply_check(FakeModel(verdict), min_confidence=0.8)


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda agent, given: agent.invoke(given, THREAD)
    return lambda agent, given: asyncio.run(agent.ainvoke(given, THREAD))


@pytest.mark.filterwarnings("error")
def test_a_doubted_tool_call_is_escalated_before_it_runs(run, tools, refunded, caplog):
    guard = ConfidenceMiddleware(judge(), escalate_to=says(refunds(7)))
    agent = create_agent(says(refunds(666), "Done"), tools, middleware=[guard], checkpointer=InMemorySaver())
    run(agent, ASK)
    replies = [each for each in agent.get_state(THREAD).values["messages"] if each.type == "ai"]
    assert [each.response_metadata["bayespe"]["action"] for each in replies] == ["escalate", "accept"]
    assert (refunded, caplog.records) == ([7], [])


def test_abstaining_ends_the_run(run, tools, refunded):
    agent = create_agent(says(refunds(666)), tools, middleware=[ConfidenceMiddleware(judge(), message="No idea.")])
    assert ([each.text for each in run(agent, ASK)["messages"][1:]], refunded) == (["No idea."], [])


@pytest.mark.parametrize(("decision", "expected"), [("approve", [666]), ("reject", [])])
def test_the_human_decides_on_the_very_call_that_was_held(run, tools, refunded, decision, expected):
    guard = ConfidenceMiddleware(judge(), on_doubt="interrupt")
    agent = create_agent(says(refunds(666), "Done"), tools, middleware=[guard], checkpointer=InMemorySaver())
    [held] = run(agent, ASK)["__interrupt__"]
    assert (held.value["action_requests"][0]["args"], refunded) == ({"order": 666}, [])
    assert run(agent, Command(resume={"decisions": [{"type": decision}]}))["messages"][-1].text == "Done"
    assert refunded == expected


@pytest.mark.parametrize("order", [1, -1])
def test_an_escalated_tool_call_can_still_be_held(tools, refunded, order):
    guards = [
        ConfidenceMiddleware(judge(), escalate_to=says(refunds(6660))),
        ConfidenceMiddleware(judge(), on_doubt="interrupt"),
    ]
    agent = create_agent(says(refunds(666), "Done"), tools, middleware=guards[::order], checkpointer=InMemorySaver())
    [held] = agent.invoke(ASK, THREAD)["__interrupt__"]
    assert (held.value["action_requests"][0]["args"], refunded) == ({"order": 6660}, [])


def test_a_conversation_too_long_for_the_judge_is_escalated():
    guard = ConfidenceMiddleware(judge(always=InputTooLongError("too long")), escalate_to=says("from the large one"))
    assert create_agent(says("fine"), middleware=[guard]).invoke(ASK)["messages"][-1].text == "from the large one"


def test_a_failing_judge_lets_no_tool_run(tools, refunded):
    agent = create_agent(says(refunds(7)), tools, middleware=[ConfidenceMiddleware(judge(always=ModelError("down")))])
    with pytest.raises(ModelError):
        agent.invoke(ASK)
    assert refunded == []


@pytest.mark.parametrize(("draft", "shown"), [("a wrong answer", "the right one"), ("a fine answer", "a fine answer")])
def test_only_the_reply_that_is_kept_is_streamed(draft, shown):
    small, large = (GenericFakeChatModel(messages=iter([text])) for text in (draft, "the right one"))
    agent = create_agent(small, middleware=[ConfidenceMiddleware(judge(), escalate_to=large)])
    assert "".join(chunk.text for chunk, _ in agent.stream(ASK, stream_mode="messages")) == shown


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ConfidenceMiddleware(reply_check(FakeModel({}))), "no threshold"),
        (lambda: ConfidenceMiddleware(judge(), on_doubt="escalate"), "escalate_to"),
        (lambda: ConfidenceMiddleware(classifier(min_confidence=0.5)), "accept="),
    ],
)
def test_middleware_that_cannot_work_is_refused(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()


TEAM = Choice(instructions=QUESTION, criteria=dict.fromkeys(TEAMS))


@pytest.mark.parametrize("keyed", [True, False])
def test_fitted_classifiers_answer_their_own_questions(keyed):
    triage, text = classifier().fit(*rows(50)), rows(1, seed=1)[0][0]
    decider = BayesPEDecisionModel(model=FakeModel({}), classifiers={"team": triage} if keyed else [triage])
    request = {"state": text, "questions": {"team": TEAM, "urgent": Noul(instructions="Urgent?")}}
    response = decider.invoke(request)
    assert response.choices["team"].probabilities == triage.invoke(text)["probabilities"]
    assert (response.nouls["urgent"].noul, response.unfitted) == (pytest.approx(0.5), ["urgent"])
    assert asyncio.run(decider.ainvoke(request)) == response


def test_a_score_is_the_expected_level():
    decider = BayesPEDecisionModel(model=FakeModel({"!": {0: 0.0, 1: 0.5, 2: 0.5}}))
    anger = Score(instructions="How angry?", criteria=["calm", "cross", {"very": "angry"}])
    answer = decider.invoke({"state": {"text": "Fix it!", "tries": 3}, "questions": {"anger": anger}}).scores["anger"]
    assert (answer.score, answer.legend[1]) == (pytest.approx(1.5, abs=0.05), "cross")


@pytest.mark.parametrize(
    ("question", "message"),
    [(Box(instructions="Where?"), "Only Choice"), (Noul(instructions="Yes?"), "has the labels")],
)
def test_a_question_that_cannot_be_answered_is_refused(question, message):
    with pytest.raises(ConfigurationError, match=message):
        BayesPEDecisionModel(classifiers={"it": classifier()}).invoke({"state": "x", "questions": {"it": question}})


def test_langchains_model_router_runs_on_it(run, caplog):
    choices = {name: ModelChoice(model=says(f"from {name}"), criteria=f"{name} tasks") for name in ("easy", "hard")}
    decider = BayesPEDecisionModel(model=FakeModel({"refund": "hard"}))
    router = ModelRouterMiddleware(choices=choices, instructions="Which model suits the task?", classifier=decider)
    # That middleware keeps LangChain's own ChoiceAnswer in the state.
    serde = JsonPlusSerializer(allowed_msgpack_modules=[("langchain_core.decisions.types", "ChoiceAnswer")])
    agent = create_agent(says("unrouted"), middleware=[router], checkpointer=InMemorySaver(serde=serde))
    assert run(agent, ASK)["messages"][-1].text == "from hard"
    assert (agent.get_state(THREAD).values["messages"][-1].text, caplog.records) == ("from hard", [])


@pytest.mark.parametrize(("order", "expected"), [(666, []), (7, [7])])
def test_langchains_auto_mode_runs_on_it(run, tools, refunded, order, expected):
    auto = AutoModeMiddleware(tools=tools, classifier=BayesPEDecisionModel(model=FakeModel(lambda text: "666" in text)))
    run(create_agent(says(refunds(order), "Done"), tools, middleware=[auto]), ASK)
    assert refunded == expected
