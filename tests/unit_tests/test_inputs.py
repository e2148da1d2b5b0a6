"""What users pass, as the text that the model sees."""

import dataclasses

import pandas
import polars
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel

from langchain_bayespe import BayesPEEstimator, FakeModel, InputError
from tests.support import classifier


def seen(given):
    return classifier().render(given)[0]


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ({"type": "json", "json": {"balance": 42}}, '{"balance": 42}'),
        ({"type": "search_result", "title": "Fees", "content": [{"type": "text", "text": "None."}]}, "Fees None."),
        ({"type": "output_text", "text": "All done"}, "All done"),
        ({"type": "novel", "rows": [1, 2]}, '"rows": [1, 2]'),
        ({"type": "novel", "data": "QUJD" * 99}, "(novel not shown)"),
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, "(image not shown)"),
    ],
)
def test_every_kind_of_content_is_shown_or_marked(block, shown):
    assert shown in seen([HumanMessage("Balance?"), ToolMessage([block], tool_call_id="1"), AIMessage("42")])


def test_blocks_of_text_are_kept_apart():
    assert "I was charged" in seen(HumanMessage([{"type": "text", "text": each} for each in ("I was", "charged")]))


class Ticket(BaseModel):
    subject: str
    body: str


@dataclasses.dataclass(slots=True)
class State:
    subject: str
    body: str


def test_objects_and_frames_read_as_their_fields():
    fields = {"subject": "Hi", "body": "charged"}
    assert seen(Ticket(**fields)) == seen(State(**fields)) == seen(fields)
    triage = classifier(FakeModel({"Body: charged": "billing"}))
    assert triage.batch(polars.DataFrame([fields])) == [triage.invoke(fields)]
    assert triage.as_edge().invoke(State(**fields)) == "billing"


def test_a_conversation_survives_parquet(tmp_path):
    chat = [{"role": "user", "content": "Hi", "name": "ana"}, {"role": "assistant", "content": "Hello"}]
    pandas.DataFrame({"chat": [chat]}).to_parquet(tmp_path / "chats.parquet")
    assert seen(pandas.read_parquet(tmp_path / "chats.parquet")["chat"][0]) == seen(chat)


def test_numbers_for_labels_are_never_swapped():
    estimator = BayesPEEstimator(classifier(FakeModel({}), labels=["sales", "billing"]))
    with pytest.raises(InputError, match="sorted order"):
        estimator.fit(["a", "b"], [0, 1])


@pytest.mark.parametrize("role", ["assistant", "agent"])
@pytest.mark.parametrize(("kind", "key"), [("tool_use", "input"), ("tool_call", "args")])
def test_a_call_that_is_only_a_block_is_shown_once(role, kind, key):
    call = {"role": role, "content": [{"type": kind, "id": "1", "name": "refund", key: {"order": 7}}]}
    assert (
        classifier().render([{"role": "user", "content": "Hi"}, call])[0].count("calls refund with {'order': 7}") == 1
    )


def test_a_missing_value_of_pandas_is_empty():
    with pytest.raises(InputError, match="empty"):
        classifier().invoke({"text": pandas.NA})
