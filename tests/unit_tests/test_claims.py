"""Splitting answers into claims, and checking each."""

import asyncio
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from pydantic import BaseModel

from langchain_bayespe import (
    TGI,
    ClaimCheck,
    ConfigurationError,
    FakeModel,
    InputError,
    InputTooLongError,
    LoadError,
    ModelError,
    OpenAICompatible,
    RelevanceFilter,
    answerable_check,
    support_check,
)
from tests.servers.openai import OpenAIStandIn
from tests.support import WordEmbeddings, cases, finds_it, logs, tgi_server

REFUNDS, BACKUPS = Document("Refunds take five days."), Document("Backups are kept for 30 days.")


def claims_of(answer, model=None, context=(REFUNDS, BACKUPS)):
    return ClaimCheck(model).invoke({"question": "How long?", "context": context, "answer": answer})["claims"]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Dr. Lee paid $3.50 on Jan. 5. It worked!", ["Dr. Lee paid $3.50 on Jan. 5.", "It worked!"]),
        ("Steps:\n1. Open the app\n2. Tap Save.\n- or wait", ["Steps:", "Open the app", "Tap Save.", "or wait"]),
        ("Run:\n```py\nx = a.b(). Foo\n\ny = 2\n```\nDone.", ["Run:", "```py\nx = a.b(). Foo\n\ny = 2\n```", "Done."]),
        ("退款需要五天。请联系我们。", ["退款需要五天。", "请联系我们。"]),
        (" 1313.\n\n---", ["1313."]),
        ("👍", ["👍"]),
    ],
)
def test_an_answer_is_split_into_its_claims(answer, expected):
    claims = claims_of(answer)
    assert [each["text"] for each in claims] == [answer[each["start"] : each["end"]] for each in claims] == expected


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(
            ["a", "Bc", "7", ". ", ".", "\n", "\r\n", " ", "```", "。", "字", '"', "- ", "<|x|>", "\u2028"]
        ),
        max_size=25,
    )
)
def test_claims_never_overlap_and_no_letter_goes_unchecked(pieces):
    answer = "Yes " + "".join(pieces)
    bounds = [bound for each in claims_of(answer) for bound in (each["start"], each["end"])]
    assert bounds == sorted(bounds)
    gaps = zip([0, *bounds[1::2]], [*bounds[::2], len(answer)], strict=True)
    assert not any(character.isalpha() for start, end in gaps for character in answer[start:end])


def test_each_claim_gets_a_probability_and_its_passage():
    check = ClaimCheck(FakeModel(finds_it))
    asked = {
        "question": "How long?",
        "context": [REFUNDS, BACKUPS],
        "answer": "Backups are kept for 30 days. Pigs fly.",
    }
    result = check.invoke(asked)
    true, invented = result["claims"]
    assert (true["probability"] > 0.9, true["source"], invented["probability"] < 0.1, invented["source"]) == (
        True,
        BACKUPS,
        True,
        None,
    )
    assert (result["supported"], result["abstain_reason"]) == (False, "unsupported")
    assert result["confidence"] <= invented["probability"]
    assert asyncio.run(check.ainvoke(asked)) == result


@pytest.mark.parametrize(
    ("context", "true", "invented"),
    [
        (
            "The Team plan costs 1,200 dollars a year.",
            "The Team plan costs 1200 dollars.",
            "The Team plan costs 900 dollars.",
        ),
        ("退款需要五个工作日。备份保留三十天。", "退款需要五个工作日。", "会员可以免费乘坐飞机。"),
    ],
)
def test_new_words_and_numbers_count_against_a_claim_with_no_model(context, true, invented):
    first, second = (claims_of(each, context=context)[0]["probability"] for each in (true, invented))
    assert first > 0.9 > second


class Policy(BaseModel):
    refund_time: str
    backups: list[str]
    note: str | None = None


def test_each_field_of_a_structured_answer_is_a_claim():
    claims = claims_of(Policy(refund_time="five days", backups=["30 days", "on Neptune forever"]))
    assert [each["text"] for each in claims] == [
        "refund_time: five days",
        "backups: 30 days",
        "backups: on Neptune forever",
    ]
    assert min(each["probability"] for each in claims[:2]) > 0.9 > claims[2]["probability"]
    asked = {"question": "?", "context": "a", "answer": {"x": "a", "y": "b"}}
    assert ClaimCheck(None).fit([asked], [["y"]]).invoke(asked)["claims"][0]["probability"] > 0.9


@pytest.mark.parametrize("spans", [True, False])
def test_it_learns_from_spans_or_from_verdicts_that_a_model_is_to_be_doubted(spans):
    inputs, y = cases(80)
    check = ClaimCheck(FakeModel(lambda _: {True: 0.02, False: 0.98}), embeddings=WordEmbeddings())
    check.fit(inputs, y if spans else [not each for each in y])
    inputs, y = cases(300, seed=1)
    results, supported = check.batch(inputs), np.array([not each for each in y])
    assert np.mean([each["supported"] for each in results] == supported) > 0.8
    assert np.mean([each["confidence"] for each in results]) == pytest.approx(supported.mean(), abs=0.1)
    assert {each["calls"] for each in results} == {0}  # The prompts were of no use.


def test_a_claim_can_rest_on_two_distant_passages_that_the_model_cannot_read_at_once():
    def reads(text):
        context = text.partition("Question: ")[0]
        return InputTooLongError("long") if len(text) > 600 else all(each in context for each in ("Mira", "Oslo"))

    filler = [f"Shelf {number} holds nothing of note. " * 8 for number in range(10)]
    context = ["Mira Dahl wrote the ferry report.", *filler, "Dahl was born in Oslo."]
    check = ClaimCheck(FakeModel(reads), members=["prompts"])
    assert check.invoke(
        {"question": "Where was the report's writer born?", "context": context, "answer": "Mira Dahl was born in Oslo."}
    )["supported"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("text", "mapping with the keys"),
        ({"question": "q", "answer": "a"}, "mapping with the keys"),
        ({"context": [" "], "answer": "a"}, "context is empty"),
        ({"context": "c", "answer": " "}, "answer is empty"),
        ({"context": [3], "answer": "a"}, "texts or Documents"),
        ({"context": "c", "answer": "No.\n" * 1001}, "1,000 claims"),
    ],
)
def test_a_bad_input_fails_alone_and_before_any_call(asked, message):
    model = FakeModel({})
    failed, fine = ClaimCheck(model).batch([asked, {"context": "c", "answer": "c"}], return_exceptions=True)
    assert (isinstance(failed, InputError), message in str(failed), fine["supported"], len(model.prompts)) == (
        True,
        True,
        True,
        2,
    )


@pytest.mark.parametrize("verdict", [[(0, 99)], [(3, 1)], ["name"], "perhaps", None])
def test_a_bad_verdict_names_its_row(verdict):
    with pytest.raises(InputError, match="Row 1"):
        ClaimCheck(None).fit([{"context": "c", "answer": "a b c"}] * 2, [True, verdict])


def test_members_that_are_not_at_hand_are_refused():
    with pytest.raises(ConfigurationError, match="likelihood"):
        ClaimCheck(FakeModel({}), members=["likelihood"]).invoke({"context": "c", "answer": "a"})


def test_an_unreadable_reply_never_passes():
    assert ClaimCheck(FakeModel(lambda _: {})).invoke({"context": "c", "answer": "c"})["abstain_reason"] == "unreadable"


def test_a_saved_check_needs_its_model_and_embeddings(tmp_path):
    ClaimCheck(FakeModel({}), embeddings=WordEmbeddings()).fit(*cases(20)).save(path := tmp_path / "check.json")
    for live in ({"model": FakeModel({}, name="other"), "embeddings": WordEmbeddings()}, {"model": FakeModel({})}):
        with pytest.raises(LoadError):
            ClaimCheck.load(path, **live)


def copies(before, token):
    """A log-probability from a model that expects what it has read."""
    return -0.1 if token.strip(" .") in before else -6.0


def test_tgi_gives_likelihoods_where_it_has_prompt_log_probabilities(tmp_path):
    asked = {"context": "Ørsted café opens at nine.", "answer": "Ørsted café opens at nine. Pigs fly there."}
    with tgi_server(lambda _: logs(yes=0.5, no=0.5)) as server:
        with pytest.raises(ConfigurationError, match="likelihood"):
            ClaimCheck(TGI(server.url), members=["likelihood"]).invoke(asked)
        server.model.prompt_logprobs = copies
        check = ClaimCheck(TGI(server.url), members=["likelihood"], cache=False).fit([asked], [[(27, 40)]])
        true, invented = check.invoke(asked)["claims"]
        assert true["probability"] > 0.9 > invented["probability"]
        server.model.prompt_logprobs = None
        with pytest.raises(ModelError, match="enable-prefill-logprobs"):
            check.invoke(asked)


def test_vllm_gives_likelihoods():
    asked = {"context": "The café opens at nine.", "answer": "The café opens at nine. Pigs fly there."}
    with OpenAIStandIn(lambda _: {" yes": 0.5, " no": 0.5}, owned_by="vllm", prompt_logprobs=copies) as server:
        true, invented = ClaimCheck(OpenAICompatible(f"{server.url}/v1"), members=["likelihood"]).invoke(asked)[
            "claims"
        ]
    assert 1 - invented["probability"] > 3 * (1 - true["probability"])


@pytest.mark.parametrize("asked", ["text", {"question": "q", "answer": "a"}, {"context": [], "answer": "a"}])
def test_a_ready_check_refuses_an_input_with_no_context(asked):
    with pytest.raises(InputError, match="no context"):
        support_check(FakeModel({})).invoke(asked)


def test_relevant_passages_are_ranked_and_the_rest_dropped():
    chances = {"Refunds": 0.7, "money": 0.9, "card": 0.6, "Backups": 0.1}

    def relevance(text):
        chance = next((chance for word, chance in chances.items() if word in text), 0.5)
        return InputTooLongError("long") if len(text) > 500 else {True: chance, False: 1 - chance}

    long = Document("Nothing here. " * 99 + "When is the money paid?", metadata={"page": 3})
    documents = [BACKUPS, Document("card"), REFUNDS, long]
    relevant = RelevanceFilter(answerable_check(FakeModel(relevance)), top_n=2)
    kept = relevant.after(lambda _: documents).invoke("When is it paid?")
    assert [each.page_content for each in kept] == [long.page_content, REFUNDS.page_content]
    assert (math.isclose(kept[0].metadata["relevance_score"], 0.9, abs_tol=0.02), long.metadata) == (True, {"page": 3})
    assert asyncio.run(relevant.acompress_documents(documents, "When is it paid?")) == kept
    assert relevant.compress_documents([BACKUPS], "When?") == []


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("Refunds take five days [1].", True),
        ("Refunds take 9 days.", False),
        ("Refunds take nine days.", False),
        ("Refunds take 90 days.", False),
        (Document("Refunds take 5 days."), True),
        ("Refunds take 5 days\ud800.", True),
    ],
)
def test_a_changed_number_is_noticed_even_if_the_question_has_it(answer, passes):
    case = {"question": "Is it 90 days?", "context": "Refunds take 5 days.", "answer": answer}
    assert ClaimCheck(None, min_confidence=0.9).invoke(case)["supported"] is passes
