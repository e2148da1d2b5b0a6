"""OpenAI-compatible servers and LangChain chat models, against stand-ins."""

import asyncio
import itertools
import math
import traceback

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI
from langchain_openrouter import ChatOpenRouter
from langgraph.graph import START, MessagesState, StateGraph

from langchain_bayespe import ChatModel, ModelError, OpenAICompatible
from tests.servers.openai import OpenAIStandIn
from tests.support import QUESTION, classifier

TREE = {"": {"**": 0.9, "sales": 0.1}, "**": {"Billing": 0.5, "Sales": 0.25, "Technical": 0.25}}
EXPECTED = pytest.approx({"billing": 0.45, "sales": 0.325, "technical": 0.225}, abs=1e-6)


def single(model, **settings):
    return classifier(model, method="uniform", max_prompts=1, **settings)


def chats(server):
    return [each.body for each in server.requests if each.path.endswith("completions") and QUESTION in str(each.body)]


def chat_openai(server, **settings):
    return ChatOpenAI(base_url=f"{server.url}/v1", **{"model": "m", "api_key": "none", "max_retries": 0, **settings})


def test_openai_gets_only_what_it_accepts_and_markdown_costs_no_request(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    with OpenAIStandIn(TREE.get) as server:
        assert single(OpenAICompatible(f"{server.url}/v1")).invoke("x")["probabilities"] == EXPECTED
    [request] = chats(server)
    assert [message["role"] for message in request.pop("messages")] == ["user"]
    assert request == {
        "model": "stand-in/model",
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 20,
        "max_tokens": 10,
    }
    assert not any("Authorization" in each.headers for each in server.requests)


def test_open_servers_continue_the_reply_with_thinking_off():
    with OpenAIStandIn(TREE.get, owned_by="sglang") as server:
        assert single(OpenAICompatible(f"{server.url}/v1")).invoke("x")["probabilities"] == EXPECTED
    assert [request["messages"][-1]["content"] for request in chats(server)] == ["Answer:", "Answer:**"]
    assert chats(server)[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_vllm_gives_exact_scores_below_its_cap():
    fillers = {f" word{number}": 0.02 for number in range(25)}
    tree = {"": {" card": 0.4999, " refund": 0.0001, **fillers}, " card": {" lost": 0.499, " stolen": 0.001, **fillers}}
    with OpenAIStandIn(tree.get, owned_by="vllm") as server:
        triage = single(OpenAICompatible(f"{server.url}/v1"), labels=["card lost", "card stolen", "refund"])
        scores = triage.label_scores(["x"])[0, 0]
    assert scores == pytest.approx([math.log(each) for each in (0.4999 * 0.499, 0.4999 * 0.001, 0.0001)])


def test_codes_stand_in_only_where_a_reply_cannot_be_continued():
    labels = ["card lost", "card stolen", "refund"]
    with OpenAIStandIn({"": {"B": 0.7, "A": 0.2, "C": 0.1}}.get) as server:
        triage = single(OpenAICompatible(f"{server.url}/v1"), labels=labels)
        assert "A. card lost\nB. card stolen" in triage.render("x")[0]
        assert "A. refund" in triage.render("x")[1]
        assert triage.invoke("x")["probabilities"] == pytest.approx(dict(zip(labels, (0.2, 0.7, 0.1), strict=True)))
        server.owned_by = "vllm"
        assert "A." not in single(OpenAICompatible(f"{server.url}/v1"), labels=labels).render("x")[0]


def test_a_runner_up_that_takes_two_tokens_keeps_its_probability():
    with OpenAIStandIn({"": {"Ham": 0.55, "Sp": 0.44, "spam": 0.005, "ham": 0.005}}.get) as server:
        prediction = single(OpenAICompatible(f"{server.url}/v1"), labels=["spam", "ham"]).invoke("x")
    assert prediction["probabilities"] == pytest.approx({"ham": 0.555, "spam": 0.445})


def test_no_code_is_itself_a_label():
    with OpenAIStandIn(TREE.get) as server:
        grades = single(OpenAICompatible(f"{server.url}/v1"), labels=["A+", "A", "B"])
        assert "C. A+\nD. A\nE. B" in grades.render("x")[0]


def test_many_labels_get_numbers_that_may_take_two_tokens():
    labels = [f"card problem {number}" for number in range(77)]
    with OpenAIStandIn({"": {"4": 0.9, "1": 0.1}, "4": {"2": 0.9, "3": 0.1}}.get) as server:
        prediction = single(OpenAICompatible(f"{server.url}/v1"), labels=labels).invoke("x")
    assert (prediction["label"], prediction["confidence"]) == ("card problem 32", pytest.approx(0.81, abs=1e-4))


def test_a_chat_models_own_sampling_is_set_aside_on_a_copy():
    with OpenAIStandIn(TREE.get) as server:
        llm = chat_openai(server, temperature=1.5, top_p=0.1, presence_penalty=1, streaming=True, n=1)
        llm.extra_body = {"top_k": 2, "temperature": 0.3, "priority": 1}
        assert single(llm.bind(temperature=2, max_completion_tokens=500)).invoke("x")["probabilities"] == EXPECTED
    [request] = chats(server)
    assert (request["temperature"], request["stream"], llm.temperature) == (0, False, 1.5)
    assert not {"top_p", "presence_penalty", "top_k", "n"} & set(request)
    assert (request["priority"], request["max_completion_tokens"]) == (1, 10)


def test_a_chat_models_client_does_not_retry_past_the_gate():
    with OpenAIStandIn(TREE.get, faults=lambda _: 500) as server, pytest.raises(ModelError):
        single(ChatModel(chat_openai(server, max_retries=2), deadline=1.5)).invoke("x")
    assert {each.headers["x-stainless-retry-count"] for each in server.requests} == {"0"}


def test_a_chat_model_is_retried_and_its_key_stays_out_of_errors():
    key, faults = "sk-" + "private", iter([503, "reset", 429, None, 401])
    with OpenAIStandIn(TREE.get, faults=lambda _: next(faults)) as server:
        triage = single(chat_openai(server, api_key=key))
        assert triage.invoke("x")["probabilities"] == EXPECTED
        with pytest.raises(ModelError, match="401") as caught:
            triage.invoke("y")
    assert key not in repr((triage, traceback.format_exception(caught.value)))


TOP = [{"token": "billing", "logprob": math.log(0.75)}, {"token": "sales", "logprob": math.log(0.25)}]
CONTENT = [{**TOP[0], "top_logprobs": TOP}]


def replying(**metadata):
    return GenericFakeChatModel(messages=itertools.repeat(AIMessage("billing it is", response_metadata=metadata)))


@pytest.mark.parametrize(
    "metadata",
    [
        {"logprobs": {"content": CONTENT}},
        {"logprobs": CONTENT},
        {"logprobs_result": CONTENT},
        {
            "logprobs": {
                "content": None,
                "tokens": ["billing"],
                "top_logprobs": [{t["token"]: t["logprob"] for t in TOP}],
            }
        },
    ],
)
def test_each_providers_shape_is_read(metadata):
    assert single(replying(**metadata)).invoke("x")["confidence"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    "logprobs", [None, {}, {"content": []}, {"content": None}, [{"token": "billing", "logprob": 0}]]
)
def test_without_logprobs_the_error_names_sampling(logprobs):
    with pytest.raises(ModelError, match="samples=10"):
        single(replying(logprobs=logprobs)).invoke("x")


def test_sampling_counts_smoothed_votes_and_is_cached_by_sample():
    replies = ["Billing."] * 5 + ["**billing**", "<think>sales?</think> Answer: billing", "sales", "billings", "Hmm"]
    model = ChatModel(
        GenericFakeChatModel(messages=iter(replies), cache=InMemoryCache()), samples=10, max_concurrency=1
    )
    prediction = single(model).invoke("x")
    assert prediction["probabilities"] == pytest.approx({"billing": 22 / 27, "sales": 4 / 27, "technical": 1 / 27})
    assert (prediction["calls"], prediction["label_mass"]) == (10, 0.8)
    assert single(model).invoke("x") == prediction


def test_internal_calls_stay_out_of_token_streams():
    triage = single(replying(logprobs=CONTENT), cache=False)

    async def events():
        return [event["event"] async for event in triage.astream_events("x")]

    assert not [event for event in asyncio.run(events()) if "chat_model" in event]
    graph = StateGraph(MessagesState).add_node("triage", lambda _: triage.invoke("x") and {}).add_edge(START, "triage")
    assert list(graph.compile().stream({"messages": []}, stream_mode="messages")) == []


@pytest.mark.parametrize("settings", [{"reasoning": {"effort": "none"}}, {"include": ["reasoning.encrypted_content"]}])
def test_settings_of_openais_other_api_are_set_aside(settings):
    with OpenAIStandIn(TREE.get) as server:
        assert single(chat_openai(server, **settings)).invoke("x")["probabilities"] == EXPECTED


def test_a_forced_tool_is_set_aside():
    def search(query: str):
        """Search."""

    with OpenAIStandIn(TREE.get) as server:
        single(chat_openai(server).bind_tools([search], tool_choice="search")).invoke("x")
    assert not {"tools", "tool_choice"} & set(chats(server)[0])


def test_openrouter_works_and_is_told_not_to_cut_the_prompt():
    class Router(OpenAIStandIn):
        async def _chat(self, body):
            reply = await super()._chat(body)
            reply["choices"][0]["finish_reason"] = "stop"
            for position in reply["choices"][0]["logprobs"]["content"]:
                for token in (position, *position["top_logprobs"]):
                    token["bytes"] = list(token["token"].encode())
            return reply | {"id": "1", "created": 1, "object": "chat.completion", "system_fingerprint": None}

    with Router(TREE.get) as server:
        llm = ChatOpenRouter(model="m", api_key="none", base_url=f"{server.url}/v1")
        assert single(llm).invoke("x")["probabilities"] == EXPECTED
    assert chats(server)[0]["plugins"] == [{"id": "context-compression", "enabled": False}]


@pytest.mark.parametrize(
    "details", [{"response": {"Error": {"Code": "ThrottlingException"}}}, {"code": 429}], ids=["Bedrock", "Vertex"]
)
def test_each_providers_way_of_saying_429_is_retried(details):
    errors = [type("ClientError", (Exception,), details)()]

    class Throttled(GenericFakeChatModel):
        def _generate(self, *arguments, **options):
            if errors:
                raise errors.pop()
            return super()._generate(*arguments, **options)

    model = Throttled(messages=replying(logprobs=CONTENT).messages)
    assert single(model).invoke("x")["confidence"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("labels", "reply", "label"),
    [
        (["billing", "sales"], "Sure! The right team is **sales**.", "sales"),
        (["billing", "sales"], "This is not billing. The answer is sales", "sales"),
        (["A", "B"], "A good fit would be B.", "B"),
        (["A", "B"], "A. It fits best.", "A"),
        (["billing", "sales"], "Either billing or sales.", None),
    ],
)
def test_a_sample_counts_for_the_label_that_the_model_gave(labels, reply, label):
    model = ChatModel(GenericFakeChatModel(messages=itertools.repeat(reply)), samples=2)
    assert single(model, labels=labels).invoke("x")["label"] == label


def test_a_sampled_model_that_thinks_gets_room_to_finish():
    class Thinker(GenericFakeChatModel):
        max_tokens: int | None = None

        def _generate(self, *arguments, **options):
            words = ["<think>", *["billing?"] * 100, "</think>", "sales"]
            return ChatResult(generations=[ChatGeneration(message=AIMessage(" ".join(words[: self.max_tokens])))])

    assert single(ChatModel(Thinker(messages=iter([])), samples=2)).invoke("x")["label"] == "sales"
