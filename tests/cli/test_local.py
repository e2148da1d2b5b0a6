"""`local:` and `--embeddings`, on a tiny random model."""

import pytest

from tests.support import TEAMS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model whose only tokens are the teams, so that it always names one."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("model")
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["?", *TEAMS])}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?", chat_template=template).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=4, eos_token_id=None, **sizes)).save_pretrained(folder)
    return folder


def test_a_local_model_with_embeddings(fit, bayespe, labelled, folder):
    model = ["--model", f"local:{folder}", "--dtype", "float32", "--device", "cpu"]
    run = fit(labelled(9), *model, "--embeddings", f"local:{folder}")
    assert run.status == 0, run.err
    assert len(bayespe("predict", "triage.json", labelled(3, seed=1), *model, "--embeddings", folder).rows) == 3
    assert "exact" in bayespe("check", *model).out


def test_a_local_model_is_asked_for_paraphrases(fit, labelled, folder):
    run = fit(labelled(9), "--model", f"local:{folder}", "--paraphrases", "1")
    assert run.status == 2
    assert "no usable instruction" in run.err
    assert "different way" not in run.err
