"""Any causal model, one sequence at a time, exactly as transformers runs it."""

from inspect import signature

import torch
from torch import Tensor
from transformers import PreTrainedModel

from langchain_bayespe.backends.local.hidden_states import middle_layers, summarise, summarise_spans
from langchain_bayespe.backends.local.logits import answer
from langchain_bayespe.backends.local.query import Query


def run_plain(model: PreTrainedModel, query: Query) -> None:
    """Read one branch of the query's labels, or its reply."""
    if query.spans:
        return echo(model, query, input_ids=torch.tensor([query.tokens], device=model.device))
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


def echo(model: PreTrainedModel, query: Query, **inputs: Tensor) -> None:
    """Read the query's reply, which is the last sequence that the model is given."""
    places = query.unread_places()

    def forward() -> Tensor:
        output = model(**inputs, use_cache=False, output_hidden_states=query.awaits_states)
        if query.awaits_states:
            layers = output.decoder_hidden_states if model.config.is_encoder_decoder else output.hidden_states
            query.hidden_states = summarise_spans(middle_layers(layers), query.spans)
        logits: Tensor = output.logits
        return logits[0, [place - 1 for place in places]]

    answer(model, [(query, place) for place in places], forward)
