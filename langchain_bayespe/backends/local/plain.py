"""Any causal model, one sequence at a time, exactly as transformers runs it."""

from inspect import signature

import torch
from torch import Tensor
from transformers import PreTrainedModel

from langchain_bayespe.backends.local.hidden_states import middle_layers, summarise
from langchain_bayespe.backends.local.logits import answer
from langchain_bayespe.backends.local.query import Query


def run_plain(model: PreTrainedModel, query: Query) -> None:
    """Read one branch of the query's labels."""
    stems = query.unread_branches()[0]
    tokens = torch.tensor([query.tokens + stems[-1]], device=model.device)
    options = {"logits_to_keep": len(stems)} if "logits_to_keep" in signature(model.forward).parameters else {}

    def forward() -> Tensor:
        output = model(input_ids=tokens, use_cache=False, output_hidden_states=query.awaits_states, **options)
        if query.awaits_states:
            states = middle_layers(output.hidden_states)
            query.hidden_states = summarise(states[query.input_span], states[len(query.tokens) - 1])
        logits: Tensor = output.logits
        return logits[0, -len(stems) :]

    answer(model, [(query, stem) for stem in stems], forward)
