"""Convert a SmolLM2 model to a float32 GGUF file for llama-server.

Usage: python convert.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerFast


def describe_model(writer: gguf.GGUFWriter, model: PreTrainedModel) -> None:
    config = model.config
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: PreTrainedTokenizerFast) -> None:
    ids = range(len(tokenizer))
    control = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType["CONTROL" if i in control else "NORMAL"] for i in ids])
    writer.add_token_merges([f"{left} {right}" for left, right in merges])
    writer.add_chat_template(tokenizer.chat_template)
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)


def add_weights(writer: gguf.GGUFWriter, model: PreTrainedModel) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    size = model.config.head_dim
    # Rotary embeddings pair row i of a head with row i + size / 2 here, and with row i + 1 in llama.cpp.
    paired = np.arange(size).reshape(2, -1).T.ravel()
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight[np.add.outer(np.arange(0, len(weight), size), paired).ravel()]
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", weight)


def convert(name: str, target: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, arch="llama")
    describe_model(writer, model)
    describe_tokenizer(writer, AutoTokenizer.from_pretrained(name))
    add_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Convert a SmolLM2 model to a float32 GGUF file.")
    parser.add_argument("name", help="a model on the Hugging Face Hub, or a folder")
    parser.add_argument("target", type=Path, help="the file to write")
    convert(**vars(parser.parse_args()))
