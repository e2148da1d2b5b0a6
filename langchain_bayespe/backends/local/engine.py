"""Answers waiting requests, one forward pass at a time."""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import torch

from langchain_bayespe.backends.local.architectures import packable_length
from langchain_bayespe.backends.local.encoder import Encoder
from langchain_bayespe.backends.local.loading import LoadedModel
from langchain_bayespe.backends.local.packed import PackedRunner
from langchain_bayespe.backends.local.plain import run_plain
from langchain_bayespe.backends.local.query import Outcomes, Query, Request
from langchain_bayespe.backends.local.seq2seq import Seq2SeqRunner
from langchain_bayespe.backends.reading import Reading, Usage
from langchain_bayespe.errors import ModelError
from langchain_bayespe.prompts.prompt import Prompt


class Engine:
    """Holds a model's working state. Only one thread may use it."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.identity = loaded.identity
        self._model = model = loaded.model
        self._queries: dict[Request, Query] = {}
        self._run_batched: Callable[[list[Query]], None]
        self._batchable_length = math.inf
        if model.config.is_encoder_decoder:
            runner = Seq2SeqRunner(model, loaded.tokenizer)
            self._encoder, self._run_batched = Encoder(loaded.tokenizer, model.config, runner.start), runner.run
        else:
            self._encoder = Encoder(loaded.tokenizer, model.config)
            self._batchable_length = packable_length(model)
            if self._batchable_length:
                self._run_batched = PackedRunner(model).run

    def step(self, requests: list[Request]) -> Outcomes:
        """Run one pass for these requests, forgetting any others, and return those that ended."""
        outcomes = self._admit(requests)
        if not self._queries:
            return outcomes
        try:
            self._run(list(self._queries.values()))
        except Exception:
            # Any request may be to blame. Trying the first alone finds it, pass by pass.
            outcomes |= self._run_alone(next(iter(self._queries)))
        for request, query in self._queries.items():
            if query.answered:
                outcomes[request] = self._reading(query)
        return outcomes

    def write(self, request: str, max_tokens: int) -> str:
        """The likeliest reply."""
        model: Any = self._model
        tokens = torch.tensor([self._encoder.tokens(Prompt((request,), ""))], device=model.device)
        mask = torch.ones_like(tokens)
        written = model.generate(tokens, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False)[0]
        return self._encoder.text(written[0 if model.config.is_encoder_decoder else tokens.shape[1] :].tolist())

    def _admit(self, requests: list[Request]) -> Outcomes:
        wanted = set(requests)
        self._queries = {request: query for request, query in self._queries.items() if request in wanted}
        arrivals: dict[Request, Query] = {}
        refusals: Outcomes = {}
        for request in requests:
            if request not in self._queries:
                try:
                    arrivals[request] = self._encoder.encode(request)
                except Exception as error:
                    refusals[request] = error
        # Prompts that start alike become neighbours. Earlier arrivals stay ahead, so none starves.
        self._queries.update(sorted(arrivals.items(), key=lambda item: item[1].tokens))
        return refusals

    @torch.inference_mode()
    def _run(self, queries: list[Query]) -> None:
        if batch := list(takewhile(lambda query: query.length <= self._batchable_length, queries)):
            self._run_batched(batch)
        else:
            run_plain(self._model, queries[0])

    def _run_alone(self, request: Request) -> Outcomes:
        try:
            self._run([self._queries[request]])
        except ModelError as error:
            return {request: error}
        except Exception as error:
            failure = ModelError(f"{self.identity.name} failed on this prompt: {error!r}")
            failure.__cause__ = error
            return {request: failure}
        return {}

    def _reading(self, query: Query) -> Reading:
        if query.spans:
            likelihoods = tuple(tuple(query.logprobs[place][0] for place in span) for span in query.spans)
            return Reading(
                (), 1.0, "", usage=Usage(len(query.tokens)), hidden_states=query.hidden_states, likelihoods=likelihoods
            )
        scores = query.spellings.scores(query.logprobs)
        mass = min(1.0, math.fsum(map(math.exp, scores)))
        # An encoder-decoder's prefill is encoder input, so its reply can't be read on.
        read_on = query.likeliest_probability if self.identity.continues else 0.0
        said = self._encoder.decode(query.likeliest_token)
        usage = Usage(len(query.tokens), 1)
        return Reading(scores, mass, said, said_probability=read_on, usage=usage, hidden_states=query.hidden_states)
