"""The model of `--model` as a writer of text, for paraphrases.

It decodes greedily, so a second run gets the same wordings and finds their scores in the cache.
"""

from argparse import Namespace
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableLambda

from langchain_bayespe import runtime
from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.server import ServerBackend
from langchain_bayespe.errors import ModelError
from langchain_bayespe.scoring.gate import through_gate
from langchain_bayespe.scoring.scorer import Scorer

_MAX_TOKENS = 80


def as_writer(model: Backend, args: Namespace) -> Runnable[Any, str]:
    """A runnable from a request to the model's reply."""
    if not isinstance(model, ServerBackend):
        return _local_writer(args)
    runtime.run(Scorer.connect(model, cache=False))

    def reply(request: str) -> str:
        try:
            return runtime.run(through_gate(model, partial(model.write, request, _MAX_TOKENS)))
        except (LookupError, TypeError) as error:
            raise ModelError(f"{model.address} wrote no text. Give the wordings with --instruction.") from error

    return RunnableLambda(reply)


def _local_writer(args: Namespace) -> Runnable[Any, str]:
    from langchain_bayespe.backends.local.loading import load

    loaded = load(args.model.removeprefix("local:"), args.dtype or "auto", args.device or "auto", None)
    model: Any = loaded.model
    tokenizer: Any = loaded.tokenizer

    def reply(request: str) -> str:
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": request}]
            request = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        tokens = tokenizer(request, add_special_tokens=not tokenizer.chat_template, return_tensors="pt")
        written = model.generate(**tokens.to(model.device), max_new_tokens=_MAX_TOKENS, do_sample=False)[0]
        start = 0 if model.config.is_encoder_decoder else tokens.input_ids.shape[1]
        return str(tokenizer.decode(written[start:], skip_special_tokens=True))

    return RunnableLambda(reply)
