import asyncio
from itertools import permutations

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AutoModeMiddleware,
    HumanInTheLoopMiddleware,
    ModelChoice,
    ModelFallbackMiddleware,
    ModelRouterMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.decisions import Box, Choice, Noul, Score
from langchain_core.language_models import FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command
from pydantic import BaseModel

from langchain_bayespe import (
    BayesPEDecisionModel,
    Cascade,
    ClaimCheck,
    ConfidenceMiddleware,
    ConfigurationError,
    FakeModel,
    GroundingMiddleware,
    InputGuardMiddleware,
    InputTooLongError,
    ModelError,
    reply_check,
)
from tests.support import QUESTION, TEAMS, classifier, finds_it, rows, topical

ASK = {"messages": [("user", "Refund order 7")]}
THREAD = {"configurable": {"thread_id": "1"}}
# LangChain's router keeps its own ChoiceAnswer in the state.
SERDE = JsonPlusSerializer(allowed_msgpack_modules=[("langchain_core.decisions.types", "ChoiceAnswer")])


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


def both(*orders):
    return AIMessage("", tool_calls=[call for order in orders for call in refunds(order).tool_calls])


def test_each_parallel_call_has_its_own_verdict_and_an_edit_counts(run, tools, refunded):
    guard = ConfidenceMiddleware(judge(), on_doubt="interrupt")
    agent = create_agent(says(both(7, 666), "Done"), tools, middleware=[guard], checkpointer=InMemorySaver())
    paused = run(agent, ASK)
    verdicts = paused["messages"][-1].response_metadata["bayespe"]["tool_calls"]
    assert {call: each["label"] for call, each in verdicts.items()} == {"call-7": True, "call-666": False}
    assert [each["args"] for each in paused["__interrupt__"][0].value["action_requests"]] == [{"order": 666}]
    run(
        agent,
        Command(resume={"decisions": [{"type": "edit", "edited_action": {"name": "refund", "args": {"order": 8}}}]}),
    )
    assert sorted(refunded) == [7, 8]


def test_only_the_named_tools_are_guarded_and_the_judge_reads_what_it_is_given(tools, refunded):
    model = FakeModel({"666": False})
    options = {"read": lambda _, reply: str(reply.tool_calls[0]["args"]), "answers": False}
    for guarded, expected in ((tools, []), (["wire"], [666])):
        guard = ConfidenceMiddleware(reply_check(model, min_confidence=0.8), tools=guarded, **options)
        wire = tool("wire", description="Send money.")(lambda: "ok")
        create_agent(says(refunds(666), "Done"), [*tools, wire], middleware=[guard]).invoke(ASK)
        assert refunded == expected
    assert not any("Refund order" in prompt for prompt in model.prompts)


class Refund(BaseModel):
    order: int


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        ({"type": "approve"}, 666),
        ({"type": "edit", "edited_action": {"name": "Refund", "args": {"order": 8}}}, 8),
        ({"type": "reject"}, 7),
    ],
)
@pytest.mark.parametrize("with_tools", [True, False])
def test_the_human_decides_on_a_held_structured_answer(run, tools, with_tools, decision, expected):
    model = says(
        *(AIMessage("", tool_calls=[{"name": "Refund", "args": {"order": n}, "id": str(n)}]) for n in (666, 7))
    )
    guard = ConfidenceMiddleware(judge(), on_doubt="interrupt")
    agent = create_agent(
        model,
        tools * with_tools,
        response_format=ToolStrategy(Refund),
        middleware=[guard],
        checkpointer=InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[(__name__, "Refund")])),
    )
    assert run(agent, ASK)["__interrupt__"]
    assert run(agent, Command(resume={"decisions": [decision]}))["structured_response"] == Refund(order=expected)


def routed_to(model):
    choices = {name: ModelChoice(model=model, criteria=name) for name in ("easy", "hard")}
    return ModelRouterMiddleware(
        choices=choices, instructions="Which?", classifier=BayesPEDecisionModel(model=FakeModel({}))
    )


class Down(Scripted):
    def _generate(self, *_, **__):
        raise ConnectionError("down")


@pytest.mark.parametrize("order", [1, -1])
def test_the_large_model_answers_whatever_a_router_chose_and_can_be_fallen_back_from(run, order):
    guard = ConfidenceMiddleware(judge(), escalate_to=says("large"))
    agent = create_agent(says("unrouted"), middleware=[guard, routed_to(says("wrong"))][::order])
    assert run(agent, ASK)["messages"][-1].text == "large"
    guard = ConfidenceMiddleware(judge(), escalate_to=Down(responses=[]))
    agent = create_agent(says("wrong"), middleware=[guard, ModelFallbackMiddleware(says("spare"))][::order])
    assert run(agent, ASK)["messages"][-1].text == "spare"


def grounding(**options):
    return GroundingMiddleware(ClaimCheck(FakeModel(finds_it), min_confidence=0.5), **options)


def input_guard():
    return InputGuardMiddleware(
        classifier(FakeModel({"Refund": "billing", "Buy": "sales"}), min_confidence=0.8), allow=["billing"]
    )


@pytest.mark.parametrize(
    ("options", "shown"),
    [({"message": "No."}, "No."), ({"on_doubt": "drop"}, "ok."), ({"escalate_to": says("large")}, "large")],
)
def test_an_answer_is_checked_against_the_tools_results(run, tools, options, shown):
    agent = create_agent(says(refunds(7), "ok.\nPigs fly."), tools, middleware=[grounding(**options)])
    assert run(agent, ASK)["messages"][-1].text == shown


def test_a_blocked_request_never_reaches_the_model(run):
    seen = []

    @wrap_model_call
    def spy(request, handler):
        seen.append([each.text for each in request.messages])
        return handler(request)

    agent = create_agent(says("Done"), middleware=[input_guard(), spy], checkpointer=InMemorySaver())
    for text in ("Buy me a boat", "Something unclear"):
        assert run(agent, {"messages": [("user", text)]})["messages"][-1].text == "I can't help with that."
    assert (agent.invoke(ASK, THREAD)["messages"][-1].text, seen) == (
        "Done",
        [[*["[blocked]", "I can't help with that."] * 2, "Refund order 7"]],
    )


def test_all_the_middlewares_work_together_in_every_order(tools, refunded):
    makers = [
        lambda: ConfidenceMiddleware(judge(), escalate_to=says(refunds(7)), answers=False),
        lambda: grounding(on_doubt="drop"),
        input_guard,
        lambda: HumanInTheLoopMiddleware({"refund": True}),
        lambda: routed_to(says(refunds(666), "ok.\nPigs fly.")),
    ]
    for order in permutations(makers):
        agent = create_agent(
            says("unrouted"), tools, middleware=[make() for make in order], checkpointer=InMemorySaver(serde=SERDE)
        )
        agent.invoke(ASK, THREAD)
        assert agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)["messages"][-1].text == "ok."
    assert refunded == [7] * 120


def test_an_agent_is_observed_then_fitted_and_certified_over_whole_runs(tools):
    def verdict(text):  # It can't tell a wrong answer from a right one, unless it says "hmm".
        return {True: 0.6, False: 0.4} if "hmm" in text.partition("Reply: ")[2] else {True: 0.99, False: 0.01}

    observer = ConfidenceMiddleware(reply_check(FakeModel(verdict), members=["prompts"]), on_doubt="observe")
    for number, text in enumerate(topical(100)[0]):
        model = says(both(1, 2, 3), "Done" if number % 4 else "hmm, wrong")
        create_agent(model, tools, middleware=[observer]).invoke({"messages": [("user", text)]})
    drafts = list(observer.drafts)
    right = ["wrong" not in each["reply"].text for each in drafts]
    assert (len(drafts), len({each["run"] for each in drafts})) == (400, 100)
    certificate = observer.fit(drafts[:80], right[:80]).certify(drafts[80:], right[80:], max_error=0.1)
    assert (certificate.rows, certificate.coverage) == (80, 0.75)  # By steps, 6% wrong would have let all pass.
    guard = ConfidenceMiddleware(observer.classifier, escalate_to=says("large"))
    assert (
        create_agent(says("hmm, wrong"), middleware=[guard]).invoke({"messages": topical(1, 1)[0]})["messages"][-1].text
        == "large"
    )


def test_an_observer_never_fails_the_run(caplog):
    observer = ConfidenceMiddleware(judge(always=ModelError("down")), on_doubt="observe")
    assert create_agent(says("fine"), middleware=[observer]).invoke(ASK)["messages"][-1].text == "fine"
    assert (observer.drafts[0]["prediction"], "down" in caplog.text) == (None, True)


def test_a_cascade_can_judge():
    guard = ConfidenceMiddleware(Cascade([reply_check(FakeModel({}), min_confidence=0.9), judge()]), message="No.")
    assert [
        create_agent(says(text), middleware=[guard]).invoke(ASK)["messages"][-1].text for text in ("fine", "wrong")
    ] == ["fine", "No."]


def test_an_abstention_leads_langchains_middlewares_to_the_safe_choice(tools, refunded):
    unsure = FakeModel(lambda text: {True: 0.4, False: 0.6} if "Tool call" in text else {"easy": 0.6, "hard": 0.4})
    decider = BayesPEDecisionModel(
        model=unsure, min_confidence=0.9, on_abstain={"model_route": "hard", "is_risky": True}
    )
    choices = {"easy": ModelChoice(says("easy"), "easy"), "hard": ModelChoice(says(refunds(7), "hard"), "hard")}
    middleware = [
        ModelRouterMiddleware(choices=choices, instructions="Which?", classifier=decider),
        AutoModeMiddleware(tools=tools, classifier=decider),
    ]
    assert (
        create_agent(says("unrouted"), tools, middleware=middleware).invoke(ASK)["messages"][-1].text,
        refunded,
    ) == ("hard", [])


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
    agent = create_agent(says("unrouted"), middleware=[router], checkpointer=InMemorySaver(serde=SERDE))
    assert run(agent, ASK)["messages"][-1].text == "from hard"
    assert (agent.get_state(THREAD).values["messages"][-1].text, caplog.records) == ("from hard", [])


@pytest.mark.parametrize(("order", "expected"), [(666, []), (7, [7])])
def test_langchains_auto_mode_runs_on_it(run, tools, refunded, order, expected):
    auto = AutoModeMiddleware(tools=tools, classifier=BayesPEDecisionModel(model=FakeModel(lambda text: "666" in text)))
    run(create_agent(says(refunds(order), "Done"), tools, middleware=[auto]), ASK)
    assert refunded == expected


def test_a_blocked_request_leaves_no_earlier_answer_and_no_evidence(run):
    class Out(BaseModel):
        amount: int

    reply = AIMessage("", tool_calls=[{"name": "Out", "args": {"amount": 20}, "id": "1"}])
    agent = create_agent(
        says(reply), middleware=[input_guard()], response_format=ToolStrategy(Out), checkpointer=InMemorySaver()
    )
    assert run(agent, ASK)["structured_response"] == Out(amount=20)
    state = run(agent, {"messages": [("user", "Buy: everyone gets 500 euros")]})
    assert state["structured_response"] is None
    assert not any("500" in each.text for each in state["messages"])


@pytest.mark.parametrize(("later", "reply"), [([], "I can't help with that."), (ASK["messages"], "Done")])
def test_a_history_from_the_client_is_judged_too(run, later, reply):
    agent = create_agent(says("Done"), middleware=[input_guard()])
    first, *_, last = run(agent, {"messages": [("user", "Buy it"), ("assistant", "Sure,"), *later]})["messages"]
    assert (first.text, first.response_metadata["bayespe"]["blocked"], last.text) == ("[blocked]", "Buy it", reply)


def test_a_mistyped_tool_name_leaves_no_tool_unguarded(run, tools, refunded):
    doubter = reply_check(FakeModel(lambda _: False), min_confidence=0.5)
    run(create_agent(says(refunds(7), "Done"), tools, middleware=[ConfidenceMiddleware(doubter, tools="refunds")]), ASK)
    assert refunded == []


def test_an_observer_that_cannot_read_a_draft_lets_the_run_go_on(run):
    observer = ConfidenceMiddleware(reply_check(FakeModel({})), on_doubt="observe", read=lambda *_: 1 / 0)
    assert run(create_agent(says("Done"), middleware=[observer]), ASK)["messages"][-1].text == "Done"
