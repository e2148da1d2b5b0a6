"""Tokens and child runs, through LangChain's callbacks."""

import asyncio

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.tracers.context import collect_runs
from langchain_openai import ChatOpenAI

from langchain_bayespe import TGI, OpenAICompatible
from tests.servers.openai import OpenAIStandIn
from tests.support import QUESTION, generations, tgi_server, uncorrected

TREE = {"": {"billing": 0.6, "sales": 0.3, "technical": 0.1}}
CALLS = {
    "invoke": lambda triage: triage.invoke("x"),
    "ainvoke": lambda triage: asyncio.run(triage.ainvoke("x")),
    "batch": lambda triage: triage.batch(["x", "y", "x"]),
    "fit": lambda triage: triage.fit(["x", "y"], ["billing", "sales"]),
}


def counted(call, triage):
    with get_usage_metadata_callback() as callback:
        call(triage)
    return [(usage["input_tokens"], usage["output_tokens"]) for usage in callback.usage_metadata.values()]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("connect", [OpenAICompatible, lambda url: ChatOpenAI(base_url=url, api_key="none", model="m")])
def test_a_chat_servers_count_is_reported_once(connect, call):
    with OpenAIStandIn(TREE.get) as server:
        reported = counted(call, uncorrected(connect(f"{server.url}/v1")))
    used = [each.reply["usage"] for each in server.requests if QUESTION in str(each.body)]
    assert reported == [(sum(each["prompt_tokens"] for each in used), sum(each["completion_tokens"] for each in used))]


def test_tgis_count_is_reported_and_a_cached_answer_costs_nothing():
    with tgi_server() as server:
        triage = uncorrected(TGI(server.url))
        first, again = (counted(CALLS["invoke"], triage) for _ in range(2))
    read = sum(len(server.model.encode(each.body["inputs"], True)) for each in generations(server))
    assert (first, again) == ([(read, 5)], [])


def test_each_prompt_is_a_child_run():
    with tgi_server() as server, collect_runs() as collector:
        uncorrected(TGI(server.url)).invoke("hello")
    [run] = collector.traced_runs
    assert [child.name for child in run.child_runs] == ["TGI"] * 5
    assert all("hello" in str(child.inputs) for child in run.child_runs)
