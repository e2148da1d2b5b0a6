"""Any causal model, one sequence at a time, exactly as transformers runs it."""

from inspect import signature

import torch
from transformers import PreTrainedModel

from langchain_bayespe.backends.local.logits import answer
from langchain_bayespe.backends.local.query import Query


def run_plain(model: PreTrainedModel, query: Query) -> None:
    """Read one branch of the query's labels."""
    stems = query.unread_branches()[0]
    tokens = torch.tensor([query.tokens + stems[-1]], device=model.device)
    options = {"logits_to_keep": len(stems)} if "logits_to_keep" in signature(model.forward).parameters else {}
    answer(
        model,
        [(query, stem) for stem in stems],
        lambda: model(input_ids=tokens, use_cache=False, **options).logits[0, -len(stems) :],
    )
