"""Getting a model and saying which it is."""

import copy
import hashlib
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.local.hardware import choose_device, choose_dtype, dtype_name
from langchain_bayespe.errors import ConfigurationError, ModelError


@dataclass(frozen=True, slots=True)
class LoadedModel:
    """A model and a tokenizer that nobody else uses."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    identity: ModelIdentity


def load(name: str, dtype: str | torch.dtype, device: str | torch.device, revision: str | None) -> LoadedModel:
    device = choose_device(device)
    dtype = choose_dtype(dtype, device)
    try:
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        model = kind.from_pretrained(name, revision=revision, dtype=dtype, trust_remote_code=False).to(device)
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except Exception as error:
        raise ModelError(
            f"Could not load {name!r}, which should be a text-generating model on the Hugging Face Hub "
            f"or in a folder. {error}"
        ) from error
    return LoadedModel(model, tokenizer, _identify(model, _downloaded_commit(name, revision)))


def borrow(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> LoadedModel:
    if not model.can_generate():
        raise ConfigurationError(f"{type(model).__name__} does not generate text, so it cannot name labels.")
    twin = share_weights(model)
    twin.train(False)
    return LoadedModel(twin, copy.deepcopy(tokenizer), _identify(model, commit=None))


def share_weights(model: PreTrainedModel) -> PreTrainedModel:
    """A copy whose settings and hooks are its own, at no cost in memory."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})


def _identify(model: PreTrainedModel, commit: str | None) -> ModelIdentity:
    name = model.name_or_path
    return ModelIdentity(
        # A folder may be moved or renamed, so only what is in it counts.
        name=type(model).__name__ if not name or Path(name).is_dir() else name,
        revision=commit,
        precision=dtype_name(model.dtype),
        weights=_fingerprint(model),
        continues=not model.config.is_encoder_decoder,
    )


def _downloaded_commit(name: str, revision: str | None) -> str | None:
    config = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else None


def _fingerprint(model: PreTrainedModel) -> str:
    """A hash of evenly spread samples of every weight."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        if not weight.is_meta:
            sample = weight.detach().flatten()[:: 1 + weight.numel() // 256]
            digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()[:40]
