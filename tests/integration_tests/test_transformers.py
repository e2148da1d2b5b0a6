"""The local back end against plain forward passes, on real models and tiny random ones."""

import asyncio
import copy
import math
import multiprocessing
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from langchain_bayespe import BayesPEClassifier, ClaimCheck, LoadError
from langchain_bayespe.backends.local import Transformers, packed
from langchain_bayespe.backends.local.architectures import PACKABLE
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.errors import ConfigurationError, InputTooLongError, MissingExtraError, ModelError
from langchain_bayespe.prompts.prompt import Prompt
from tests.conftest import SMALLEST
from tests.support import classifier

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google/flan-t5-small"
QUESTION = "What is this message about?\n\nMessage: "
TEXTS = ["I lost my card.", "I lost my card on the bus, please block it at once.", "Where is my refund?"]
PROMPTS = [Prompt((QUESTION + text,), "Answer:", len(QUESTION)) for text in TEXTS]
CASELESS = ("1", "27", "28", "309")  # Several tokens each, with one spelling apiece.
YES_NO = ("yes", "no")

TINY = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "max_position_embeddings": 8192,
    "pad_token_id": 0,
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 2.0}
ARCHITECTURES: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in sorted(PACKABLE - {"qwen3_moe"})),
    ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    ("granite", {"logits_scaling": 4.0, "attention_multiplier": 0.1}),
    ("mistral", {"sliding_window": 8}),
    ("mistral", {"sliding_window": 60}),  # Only some of the prompts fit in this window.
    ("gemma3_text", {"sliding_window": 8}),
    ("gemma2", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 2.0}),
    ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16}),
    ("bloom", {}),
    ("mamba", {}),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}),
]


@pytest.fixture(scope="module")
def tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="module")
def smol_model() -> Any:
    return AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)


@pytest.fixture(scope="module")
def smol(smol_model: Any, tokenizer: Any) -> Transformers:
    return Transformers.from_model(smol_model, tokenizer)


@pytest.fixture(scope="module")
def t5() -> Transformers:
    return Transformers(T5, dtype=torch.float32)


def tiny_model(tokenizer: Any, architecture: str = "llama", **settings: Any) -> Any:
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **TINY | settings)
    return AutoModelForCausalLM.from_config(config).eval()  # type: ignore[no-untyped-call]


def read_all(backend: Transformers, prompts: Sequence[Prompt], labels: tuple[str, ...]) -> list[Any]:
    async def read() -> list[Any]:
        return await asyncio.gather(*(backend.read(p, labels) for p in prompts), return_exceptions=True)

    return asyncio.run(read())


def read(backend: Transformers, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
    return asyncio.run(backend.read(prompt, labels))


@torch.inference_mode()
def causal_logprob(model: Any, tokenizer: Any, prompt: Prompt, continuation: str) -> float:
    text = tokenizer.apply_chat_template(prompt.messages, tokenize=False, add_generation_prompt=True)
    start = len(tokenizer.encode(text + prompt.prefill))
    tokens = tokenizer.encode(text + prompt.prefill + continuation)
    logprobs = model(torch.tensor([tokens[:-1]]), use_cache=False).logits[0, start - 1 :].log_softmax(-1)
    return float(logprobs[range(len(logprobs)), tokens[start:]].sum())


def caseless_scores(model: Any, tokenizer: Any, prompt: Prompt) -> list[float]:
    """Without its space, "1" is a single token and so is counted; the other labels would cost a position."""
    spaced = [causal_logprob(model, tokenizer, prompt, " " + label) for label in CASELESS]
    bare = causal_logprob(model, tokenizer, prompt, CASELESS[0])
    return [math.log(math.exp(spaced[0]) + math.exp(bare)), *spaced[1:]]


def pass_sizes(model: Any) -> list[int]:
    """A list that gains the token count of each forward pass."""
    sizes: list[int] = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: sizes.append(args[0].numel()))
    return sizes


def hidden_states(backend, prompts):
    asked = [replace(each, with_features=True, input=each.turns[0][len(QUESTION) :]) for each in prompts]
    return np.array([np.frombuffer(each.hidden_states, np.float16) for each in read_all(backend, asked, YES_NO)])


def test_hidden_states_are_the_same_on_the_fast_and_the_plain_path(tokenizer, monkeypatch):
    model = tiny_model(tokenizer, num_hidden_layers=8)
    fast = hidden_states(Transformers.from_model(model, tokenizer), PROMPTS)
    monkeypatch.setattr("langchain_bayespe.backends.local.engine.packable_length", lambda _: 0)
    np.testing.assert_allclose(fast, hidden_states(Transformers.from_model(model, tokenizer), PROMPTS), atol=0.01)
    assert abs(fast[0] - fast[2]).max() > 0.5


def test_an_encoder_decoders_hidden_states_do_not_depend_on_the_batch(t5):
    np.testing.assert_allclose(hidden_states(t5, PROMPTS)[:1], hidden_states(t5, PROMPTS[:1]), atol=0.02)


def test_hidden_states_beat_the_label_scores_on_the_sample_tickets(smol, tickets):
    (texts, labels), asked = tickets, {"instructions": ["Which team should handle this ticket?"] * 2}

    def right(members):
        answers = classifier(smol, members=members, **asked).fit(texts[:36], labels[:36]).batch(texts[36:66])
        return sum(each["label"] == label for each, label in zip(answers, labels[36:66], strict=True))

    assert right(["prompts", "hidden_states"]) >= right(["prompts"]) + 3


ECHO = Prompt(
    ("Say it again: the ferry takes five hours.",),
    "The ferry takes five hours. Crabs vote.",
    spans=((0, 27), (28, 39)),
    with_features=True,
)


def test_a_replys_likelihood_is_that_of_a_plain_forward_pass(smol, smol_model, tokenizer, monkeypatch):
    first, both = (
        causal_logprob(smol_model, tokenizer, replace(ECHO, prefill=""), ECHO.prefill[:end]) for end in (27, 39)
    )
    monkeypatch.setattr(packed, "_STEMS_PER_PASS", 4)
    fast = read(smol, ECHO, ())
    monkeypatch.setattr("langchain_bayespe.backends.local.engine.packable_length", lambda _: 0)
    plain = read(Transformers.from_model(smol_model, tokenizer), ECHO, ())
    for reading in (fast, plain):
        assert [*map(sum, reading.likelihoods)] == pytest.approx([first, both - first], abs=1e-3)
    np.testing.assert_allclose(*(np.frombuffer(each.hidden_states, np.float16) for each in (fast, plain)), atol=0.02)


@pytest.mark.parametrize("name", ["smol", "t5"])
def test_a_real_model_tells_a_true_sentence_from_an_invented_one(name, request):
    check = ClaimCheck(request.getfixturevalue(name), members=["likelihood", "hidden_states"])
    context = [
        *(f"Pier {number} is closed for repairs this spring." for number in range(70)),
        "The ferry takes five hours.",
    ]
    true, invented = check.invoke({"question": "How long?", "context": context, "answer": ECHO.prefill})["claims"]
    assert 1 - invented["probability"] > 2 * (1 - true["probability"])


def test_spellings_add_up(smol: Transformers, smol_model: Any, tokenizer: Any) -> None:
    prompt = Prompt(("Is the sky blue?",), "Answer:")
    reading = read(smol, prompt, YES_NO)
    for label, score in zip(YES_NO, reading.scores, strict=True):
        texts = [space + text for space in ("", " ") for text in (label, label.title(), label.upper())]
        spellings = [text for text in texts if len(tokenizer.encode(text)) == 1]
        expected = sum(math.exp(causal_logprob(smol_model, tokenizer, prompt, text)) for text in spellings)
        assert math.exp(score) == pytest.approx(expected, abs=1e-4)
    assert reading.mass == pytest.approx(sum(map(math.exp, reading.scores)))


def test_a_label_leaves_out_the_longer_labels_that_start_with_it(smol: Transformers) -> None:
    prompt = Prompt(("What is 5 + 5?",), "Answer:")
    (alone, _), (short, long) = read(smol, prompt, ("1", "7")).scores, read(smol, prompt, ("1", "10")).scores
    assert long > short
    assert math.exp(short) + math.exp(long) == pytest.approx(math.exp(alone), abs=1e-5)


def test_labels_that_differ_only_in_case_do_not_share_spellings(smol: Transformers) -> None:
    apart, together = read(smol, PROMPTS[0], ("us", "US")), read(smol, PROMPTS[0], ("us", "them"))
    assert sum(map(math.exp, apart.scores)) <= math.exp(together.scores[0])


def test_non_latin_labels(smol: Transformers, smol_model: Any, tokenizer: Any) -> None:
    labels = ("是的", "不是")
    expected = [causal_logprob(smol_model, tokenizer, PROMPTS[0], " " + label) for label in labels]
    assert read(smol, PROMPTS[0], labels).scores == pytest.approx(expected, abs=1e-3)


def test_bfloat16_is_close_to_float32(smol: Transformers) -> None:
    backend = Transformers(SMOL, dtype="bfloat16")
    identity = asyncio.run(backend.identify())
    assert (identity.name, len(identity.revision or ""), identity.precision) == (SMOL, 40, "bfloat16")
    labels = ("card", "refund")
    assert read(backend, PROMPTS[0], labels).scores == pytest.approx(read(smol, PROMPTS[0], labels).scores, abs=0.3)


@pytest.mark.parametrize(("architecture", "settings"), ARCHITECTURES, ids=[name for name, _ in ARCHITECTURES])
def test_causal_models_match_a_plain_loop(
    tokenizer: Any, architecture: str, settings: dict[str, Any], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    model = tiny_model(tokenizer, architecture, **settings)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda *_, **__: tokenizer)  # Loading it is slow.
    backend = Transformers(tmp_path, dtype="float32")
    prompts = [PROMPTS[0], Prompt((QUESTION + "Hello", "Answer: 1", QUESTION + TEXTS[1]), "Answer:")]
    expected = [pytest.approx(caseless_scores(model, tokenizer, prompt), abs=1e-3) for prompt in prompts]
    for _ in ("cold", "cached"):
        assert [reading.scores for reading in read_all(backend, prompts, CASELESS)] == expected


@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_encoder_decoders_match_a_plain_loop(architecture: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(T5)
    sizes = {"d_model": 32, "d_ff": 32, "num_layers": 2, "encoder_layers": 2, "decoder_layers": 2}
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config).eval()  # type: ignore[no-untyped-call]
    labels = ("1", "2 3 4", "2 5", "6 7")
    readings = read_all(Transformers.from_model(model, tokenizer), PROMPTS, labels)
    for prompt, reading in zip(PROMPTS, readings, strict=True):
        for label, score in zip(labels, reading.scores, strict=True):
            target = torch.tensor([tokenizer.encode(label, add_special_tokens=False)])
            loss = model(**tokenizer(prompt.text, return_tensors="pt"), labels=target).loss
            assert score == pytest.approx(-loss.item() * target.numel(), abs=1e-3)


def test_flan_t5_answers_and_an_overlong_prompt_fails_alone(t5: Transformers) -> None:
    texts = ["I loved it.", "word " * 600, "Dull and awful."]
    prompts = [Prompt((f"Review: {text}\nIs this review positive or negative?",), "Answer:") for text in texts]
    good, too_long, bad = read_all(t5, prompts, ("positive", "negative"))
    assert (good.said, bad.said) == ("positive", "negative")
    assert good.mass > 0.9
    assert isinstance(too_long, InputTooLongError)
    assert "has 613 tokens" in str(too_long)
    assert "at most 512" in str(too_long)


def test_labels_that_tokenise_alike_are_refused(t5: Transformers) -> None:
    with pytest.raises(ConfigurationError, match="cannot tell the labels '是' and '否' apart"):
        read(t5, PROMPTS[0], ("是", "否"))


def test_a_prompt_gets_exactly_one_bos(tokenizer: Any) -> None:
    model, adding = tiny_model(tokenizer), AutoTokenizer.from_pretrained(SMOL, add_bos_token=True)
    seen: list[list[int]] = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: seen.append(args[0][0].tolist()))
    for template in (adding.chat_template, None):
        adding.chat_template = template
        read(Transformers.from_model(model, adding), PROMPTS[0], YES_NO)
    assert [[token == adding.bos_token_id for token in tokens[:2]] for tokens in seen] == [[True, False]] * 2


def test_concurrent_calls_share_a_pass_and_later_ones_reuse_its_prefix(tokenizer: Any) -> None:
    model = tiny_model(tokenizer)
    sizes, backend = pass_sizes(model), Transformers.from_model(model, tokenizer)
    prompts = [Prompt(("Some rule. " * 100 + text,), "Answer:", 1100) for text in [*TEXTS, "Hello"]]
    read_all(backend, prompts[:-1], YES_NO)
    read(backend, prompts[-1], YES_NO)
    assert len(sizes) == 2
    assert sizes[0] < 450
    assert sizes[1] < 15


def test_a_long_input_is_read_once_in_short_passes(tokenizer: Any) -> None:
    model = tiny_model(tokenizer)
    sizes, backend = pass_sizes(model), Transformers.from_model(model, tokenizer)
    prompts = [Prompt(("One more word. " * 500 + question,), "Answer:") for question in ("Why?", "How many?")]
    readings = read_all(backend, prompts, CASELESS)
    assert max(sizes) <= 2048
    assert sum(sizes) < 2100
    last = causal_logprob(model, tokenizer, prompts[1], " " + CASELESS[-1])
    assert readings[1].scores[-1] == pytest.approx(last, abs=1e-3)


def test_many_labels_span_passes(tokenizer: Any) -> None:
    model = tiny_model(tokenizer)
    labels = tuple(f"{number} 12345" for number in range(10, 87))
    scores = read(Transformers.from_model(model, tokenizer), PROMPTS[0], labels).scores
    expected = [causal_logprob(model, tokenizer, PROMPTS[0], " " + label) for label in labels[::19]]
    assert scores[::19] == pytest.approx(expected, abs=1e-3)


def test_a_full_cache_forgets_inputs_before_fixed_prefixes(tokenizer: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(packed, "CACHE_BYTES", 256 * 200)  # 200 tokens of the tiny model.
    model = tiny_model(tokenizer)
    sizes, backend = pass_sizes(model), Transformers.from_model(model, tokenizer)
    others = [Prompt((f"{number} and " * 10,), "Answer:") for number in range(20)]
    for prompt in [PROMPTS[0], *others, PROMPTS[0]]:
        reading = read(backend, prompt, CASELESS)
    assert 15 < sizes[-1] < 25 < sizes[0]
    assert reading.scores == pytest.approx(caseless_scores(model, tokenizer, PROMPTS[0]), abs=1e-3)


def test_cancelled_calls_are_dropped(tokenizer: Any) -> None:
    model = tiny_model(tokenizer)
    sizes, backend = pass_sizes(model), Transformers.from_model(model, tokenizer)

    async def cancel_after_the_first() -> None:
        prompts = [Prompt((f"{number} " + "word " * 100,), "Answer:") for number in range(200)]
        calls = [asyncio.create_task(backend.read(prompt, YES_NO)) for prompt in prompts]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        for call in calls:
            call.cancel()
        await backend.read(PROMPTS[0], YES_NO)

    asyncio.run(cancel_after_the_first())
    assert len(sizes) <= 3


def test_nan_logits_fail_only_their_own_request(tokenizer: Any) -> None:
    model = tiny_model(tokenizer)
    model.get_input_embeddings().weight.data[tokenizer.encode(" bus")] = math.nan
    first, broken, last = read_all(Transformers.from_model(model, tokenizer), PROMPTS, CASELESS)
    assert isinstance(broken, ModelError)
    assert "NaN" in str(broken)
    assert first.scores == pytest.approx(caseless_scores(model, tokenizer, PROMPTS[0]), abs=1e-3)
    assert last.scores == pytest.approx(caseless_scores(model, tokenizer, PROMPTS[2]), abs=1e-3)


def test_a_borrowed_model_is_left_as_it_is(tokenizer: Any) -> None:
    model = tiny_model(tokenizer, "gpt2")
    before = model(torch.tensor([[5, 6, 7]])).logits
    expected = caseless_scores(model, tokenizer, PROMPTS[0])
    backend = Transformers.from_model(model.train(), tokenizer)
    assert read(backend, PROMPTS[0], CASELESS).scores == pytest.approx(expected, abs=1e-3)  # No dropout.
    assert model.training
    assert torch.equal(model.eval()(torch.tensor([[5, 6, 7]])).logits, before)


def test_a_folder_is_known_by_its_weights(tokenizer: Any, tmp_path: Path) -> None:
    model = tiny_model(tokenizer)
    model.save_pretrained(tmp_path / "first")
    tokenizer.save_pretrained(tmp_path / "first")
    identity = asyncio.run(Transformers(tmp_path / "first").identify())
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert asyncio.run(Transformers(moved).identify()) == identity
    model.model.layers[1].mlp.up_proj.weight.data *= 1.1
    model.save_pretrained(moved)
    assert asyncio.run(Transformers(moved).identify()) != identity


def test_weights_changed_in_memory_are_another_model(tokenizer: Any) -> None:
    model = tiny_model(tokenizer)
    model.name_or_path = "a/name-on-the-hub"
    before = asyncio.run(Transformers.from_model(model, tokenizer).identify())
    model.model.layers[1].mlp.up_proj.weight.data *= 1.1
    [difference] = before.differences(asyncio.run(Transformers.from_model(model, tokenizer).identify()))
    assert difference.startswith("weights")


def test_copies_work_and_hold_no_weights(t5: Transformers) -> None:
    expected = pytest.approx(read(t5, PROMPTS[0], YES_NO).scores, abs=1e-4)
    assert len(pickle.dumps(t5)) < 1000
    assert read(pickle.loads(pickle.dumps(copy.deepcopy(t5))), PROMPTS[0], YES_NO).scores == expected


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="CUDA cannot be forked")
def test_a_forked_child_can_read(smol: Transformers) -> None:
    expected = pytest.approx(read(smol, PROMPTS[0], YES_NO).scores, abs=1e-3)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    context.Process(target=lambda: sender.send(read(smol, PROMPTS[0], YES_NO)), daemon=True).start()
    assert receiver.poll(60)
    assert receiver.recv().scores == expected


def test_bad_arguments_are_named(tmp_path: Path) -> None:
    with pytest.raises(ConfigurationError, match="'float7'"):
        read(Transformers(SMOL, dtype="float7"), PROMPTS[0], YES_NO)
    with pytest.raises(ConfigurationError, match="'cuda:99'"):
        read(Transformers(SMOL, device="cuda:99"), PROMPTS[0], YES_NO)
    with pytest.raises(ModelError, match="Could not load"):
        read(Transformers(tmp_path), PROMPTS[0], YES_NO)


def test_a_missing_extra_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match="'local' extra"):
        Transformers()


def test_constructing_imports_no_torch() -> None:
    code = "import sys, langchain_bayespe.backends.local as m; m.Transformers(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_automatic_precision_is_that_of_the_saved_file(tmp_path):
    model = Transformers(SMALLEST)
    for dtype in ("bfloat16", "float32"):
        fitted = classifier(Transformers(SMALLEST, dtype=dtype), instructions=["Who?", "Which?"]).fit(["a"], ["sales"])
        fitted.save(tmp_path / dtype)
        loaded = BayesPEClassifier.load(tmp_path / dtype, model=model)
        np.testing.assert_allclose(loaded.label_scores(["b"]), fitted.label_scores(["b"]), atol=0.2)
    with pytest.raises(LoadError, match="precision"):
        BayesPEClassifier.load(tmp_path / "bfloat16", model=Transformers(SMALLEST, dtype="float32"))
