"""Which models can take the fast path."""

import math

from transformers import PreTrainedModel

PACKABLE = frozenset(
    {"cohere", "gemma", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral"}
    | {"olmo2", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"}
)
"""Architectures whose tokens meet only in plain softmax attention. The tests check each of them."""


def packable_length(model: PreTrainedModel) -> float:
    """The longest sequence for which packing gives this model's own answers; 0 if there is none."""
    config = model.config
    if not isinstance(model, PreTrainedModel) or config.model_type not in PACKABLE:
        return 0
    # Past these lengths a window starts to slide, or the rotary frequencies change.
    rope = getattr(config, "rope_parameters", None) or {}
    rope_switch = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
    return min(getattr(config, "sliding_window", None) or math.inf, rope_switch or math.inf)
