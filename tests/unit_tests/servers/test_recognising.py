"""What a server is and can do is found by asking it, whichever class the user gave it to."""

import asyncio
import itertools
import math

import pytest
from huggingface_hub import AsyncInferenceClient, InferenceClient
from langchain_huggingface import HuggingFaceEndpoint
from langchain_openai import ChatOpenAI

from langchain_bayespe import TGI, BayesPEClassifier, ConfigurationError, LoadError, ModelError, OpenAICompatible
from tests.servers.models import ScriptedModel
from tests.servers.openai import OpenAIStandIn
from tests.servers.tgi import TGIStandIn, _StatusError
from tests.support import QUESTION, classifier, generations, logs, rows, tgi_server, uncorrected

TREE = {"": {" billing": 0.6, " sales": 0.3, " technical": 0.1}}
EXPECTED = pytest.approx({"billing": 0.6, "sales": 0.3, "technical": 0.1})


def ask(model, **settings):
    return classifier(model, method="uniform", max_prompts=1, **settings).invoke("x")["probabilities"]


def last_chat(server):
    return [each.body for each in server.requests if QUESTION in str(each.body) and "chat" in each.path][-1]


def test_tgi_is_recognised_at_either_url():
    with tgi_server() as server:
        v1 = f"{server.url}/v1"
        others = [TGI(v1), OpenAICompatible(v1), ChatOpenAI(base_url=v1, model="tgi", api_key="none")]
        assert [ask(model) for model in others] == [ask(TGI(server.url))] * 3


def test_an_endpoint_that_runs_vllm_works():
    with OpenAIStandIn(TREE.get, owned_by="vllm") as server:
        assert ask(HuggingFaceEndpoint(endpoint_url=server.url)) == EXPECTED


def test_an_encoder_decoder_with_no_pipeline_tag_is_not_continued(tmp_path):
    class EndsItsInput(ScriptedModel):
        def encode(self, text, add_special_tokens):
            return [*super().encode(text, add_special_tokens), "</s>"]

        def offsets(self, text, add_special_tokens):
            return [*super().offsets(text, add_special_tokens), (0, 0)]

    model = EndsItsInput(lambda _: logs(A=0.7, B=0.3), template=None, base=True)
    with TGIStandIn(model, pipeline_tag=None, model_id=str(tmp_path)) as server:
        assert ask(TGI(server.url), labels=["very good", "very bad"]) == pytest.approx(
            {"very good": 0.7, "very bad": 0.3}
        )


def test_hub_clients_bring_their_address_token_and_headers():
    with tgi_server() as server:
        expected = ask(TGI(server.url))
        server.requests.clear()
        for kind in (InferenceClient, AsyncInferenceClient):
            assert ask(kind(server.url, token="sesame", headers={"X-Scale-Up-Timeout": "600"})) == expected
    sent = {(each.headers["Authorization"], each.headers["X-Scale-Up-Timeout"]) for each in server.requests}
    assert sent == {("Bearer sesame", "600")}


def test_our_requests_equal_those_of_the_hubs_client():
    hidden = logs(The=0.3, This=0.2, It=0.1, That=0.1, billing=0.1, cat=0.05, sales=0.01)
    with tgi_server(lambda _: hidden, grammar="masks") as server:
        ask(TGI(server.url))
        ours = [each.body for each in generations(server)]
        server.requests.clear()
        for grammar in (None, ours[1]["parameters"]["grammar"]):
            InferenceClient(server.url, token="unused").text_generation(
                ours[0]["inputs"], details=True, max_new_tokens=1, top_n_tokens=5, grammar=grammar
            )
    assert [each.body for each in server.requests] == ours


REFUSALS = {
    "cap": (lambda body: body["top_logprobs"] > 5, "top_logprobs must be less than or equal to 5"),
    "unnamed cap": (lambda body: body["top_logprobs"] > 5, "Invalid value for top_logprobs"),
    "token limit": (lambda body: "max_tokens" in body, "'max_tokens' is not supported. Use 'max_completion_tokens'."),
    "temperature": (lambda body: "temperature" in body, "'temperature' does not support 0 with this model"),
}


@pytest.mark.parametrize(("refuses", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refused_parameter_is_adapted_to(refuses, message):
    with OpenAIStandIn(TREE.get, faults=lambda body: (400, message) if refuses(body) else None) as server:
        assert ask(OpenAICompatible(f"{server.url}/v1")) == EXPECTED


def test_forbidden_logprobs_are_not_blamed_on_the_key():
    refusal = (403, "You are not allowed to request logprobs from this model")
    with OpenAIStandIn(TREE.get, faults=lambda _: refusal) as server, pytest.raises(ModelError, match="samples=10"):
        ask(OpenAICompatible(f"{server.url}/v1"))


@pytest.mark.parametrize("model", [OpenAICompatible, lambda url: ChatOpenAI(base_url=url, api_key="none")])
def test_a_spent_quota_is_not_retried(model):
    refusal = {"error": {"code": "insufficient_quota", "message": "Check your plan."}}
    with OpenAIStandIn(TREE.get, faults=lambda _: (429, refusal)) as server:
        with pytest.raises(ModelError, match="spent"):
            ask(model(f"{server.url}/v1"), contextual_calibration=False)
        assert sum(each.status == 429 for each in server.requests) == 1


def test_the_user_can_say_what_is_behind_a_proxy_and_add_fields():
    with OpenAIStandIn(TREE.get) as server:
        assert ask(OpenAICompatible(f"{server.url}/v1", server="vllm", extra_body={"priority": 1})) == EXPECTED
    assert (last_chat(server)["continue_final_message"], last_chat(server)["priority"]) == (True, 1)


@pytest.mark.parametrize("fault", ["refused", "ignored", "in a think block"])
def test_a_prefill_that_does_not_work_is_not_used(fault):
    class Unprefillable(OpenAIStandIn):
        async def _chat(self, body):
            prefilled = body.get("continue_final_message")
            self.faults = lambda _: (
                (400, "can't continue the final message") if prefilled and fault == "refused" else None
            )
            self.model = {"": {"<think>": 0.9, "a": 0.1}}.get if prefilled and fault == "in a think block" else TREE.get
            return await super()._chat(body | {"messages": body["messages"][:1], "continue_final_message": False})

    with Unprefillable(TREE.get, owned_by="sglang") as server:
        assert ask(OpenAICompatible(f"{server.url}/v1")) == EXPECTED
    assert [message["role"] for message in last_chat(server)["messages"]] == ["user"]


def test_a_server_that_is_slow_to_say_what_it_is_gets_the_users_timeout():
    class Sleepy(TGIStandIn):
        async def _info(self, _):
            await asyncio.sleep(0.4)
            return await super()._info(_)

    with Sleepy(ScriptedModel(lambda _: logs(billing=0.6, sales=0.3, technical=0.1))) as server:
        assert ask(TGI(server.url, timeout=1)) == EXPECTED
        with pytest.raises(ModelError, match="no answer"):
            ask(TGI(server.url, timeout=0.1, deadline=0.3))


def test_scores_from_a_model_that_stood_in_briefly_are_not_kept(tmp_path):
    def swap(body):
        if QUESTION in body["inputs"]:
            server.model_sha, server.model = (
                "f" * 40,
                ScriptedModel(lambda _: [(" sales", math.log(0.9)), *logs(a=0.1)]),
            )

    with tgi_server() as server:
        clean, original = uncorrected(TGI(server.url)).batch(["a", "b"]), (server.model_sha, server.model)
        server.faults = swap
        with pytest.raises(ModelError, match="changed its model"):
            uncorrected(TGI(server.url), cache=tmp_path / "scores").predict_proba(["a", "b"])
        server.faults, (server.model_sha, server.model) = None, original
        assert uncorrected(TGI(server.url), cache=tmp_path / "scores").batch(["a", "b"]) == clean


def test_a_server_that_is_still_starting_is_recognised_once_it_is_up():
    asked = itertools.count()

    class Starting(TGIStandIn):
        async def _info(self, _):
            if next(asked) < 3:
                raise _StatusError(503)
            return await super()._info(_)

    with Starting(ScriptedModel(lambda _: logs(billing=0.6, sales=0.3, technical=0.1))) as server:
        assert ask(ChatOpenAI(base_url=f"{server.url}/v1", model="tgi", api_key="none")) == EXPECTED
    assert generations(server)


def test_a_name_that_tgi_does_not_serve_is_an_adapters():
    with tgi_server() as server:
        ask(OpenAICompatible(f"{server.url}/v1", model="my-lora"))
    assert {each.body["parameters"]["adapter_id"] for each in generations(server)} == {"my-lora"}


def test_a_fit_on_exact_scores_is_not_served_from_top_tokens(tmp_path):
    class Proxied(OpenAIStandIn):
        def _routes(self):
            return super()._routes()[:2]

    with OpenAIStandIn(TREE.get, owned_by="vllm") as server:
        classifier(OpenAICompatible(f"{server.url}/v1")).fit(*rows(6)).save(tmp_path / "file")
    with Proxied(TREE.get, owned_by="vllm") as server, pytest.raises(LoadError, match="exact scores"):
        BayesPEClassifier.load(tmp_path / "file", model=OpenAICompatible(f"{server.url}/v1"))


def test_another_name_is_noticed_between_probes(monkeypatch):
    monkeypatch.setattr("langchain_bayespe.backends.remote.watch._NAMED_SECONDS", 0)
    with OpenAIStandIn(TREE.get) as server:
        triage = classifier(OpenAICompatible(f"{server.url}/v1")).fit(*rows(6))
        server.model_id = "another"
        with pytest.raises(ConfigurationError, match="name is 'another'"):
            triage.invoke("x")
