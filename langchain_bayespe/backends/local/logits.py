"""From a forward pass to the log-probabilities that queries asked for."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from langchain_bayespe.backends.local.query import Query, Stem
from langchain_bayespe.errors import ModelError

_LIKELIEST = 16  # These tokens make up nearly all of the softmax's denominator.

Stems = list[tuple[Query, Stem]]


def answer(model: PreTrainedModel, stems: Stems, forward: Callable[[], Tensor]) -> None:
    """Run `forward`, which gives a row of logits for each stem, and write the answers into the queries."""
    wanted = [query.next_tokens(stem) for query, stem in stems]
    rows = [row for row, tokens in enumerate(wanted) for _ in tokens]
    columns = torch.tensor([token for tokens in wanted for token in tokens], dtype=torch.long)
    head: nn.Module = model.get_output_embeddings()  # type: ignore[no-untyped-call]
    with head.register_forward_hook(partial(_sharpen, columns)):
        logits = forward().to(model.device, torch.float32)
    vocabulary = logits.log_softmax(-1)
    logprobs = vocabulary[torch.tensor(rows, dtype=torch.long), columns]
    if not logprobs.isfinite().all():
        raise ModelError(
            f"The model gave NaN or infinite logits in {model.dtype}. "
            "If its weights are sound, it overflowed: try dtype='float32'."
        )
    values = iter(logprobs.tolist())
    tops, top_tokens = (each.tolist() for each in vocabulary.max(-1))
    for row, (query, stem) in enumerate(stems):
        query.logprobs[stem] = list(islice(values, len(wanted[row])))
        if stem == ():
            query.likeliest_token, query.likeliest_probability = top_tokens[row], math.exp(tops[row])


def _sharpen(label_tokens: Tensor, head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    """Redo the logits that matter in float32: bfloat16 rounds a logit of 20 to the nearest 0.125."""
    if type(head) is not nn.Linear or head.weight.element_size() != 2 or head.weight.is_meta:
        return logits
    logits = logits.float()
    likeliest = logits.topk(_LIKELIEST, sorted=False).indices.flatten()
    tokens = torch.unique(torch.cat([likeliest, label_tokens.to(logits.device)]))
    bias = None if head.bias is None else head.bias[tokens].float()
    logits[..., tokens] = nn.functional.linear(inputs[0].float(), head.weight[tokens].float(), bias)
    return logits
