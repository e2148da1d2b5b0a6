"""Encoder-decoder models: each prompt is encoded once, and each branch of its labels is a decoder row."""

from itertools import takewhile

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from langchain_bayespe.backends.local.hardware import tokens_per_pass
from langchain_bayespe.backends.local.hidden_states import middle_layers, summarise
from langchain_bayespe.backends.local.logits import Stems, answer
from langchain_bayespe.backends.local.plain import echo
from langchain_bayespe.backends.local.query import Query
from langchain_bayespe.backends.local.spellings import Tokens

_ROWS_PER_PASS = 64
_MOST_PADDING = 1.25

Rows = list[tuple[Query, list[Tokens]]]


class Seq2SeqRunner:
    """Batches prompts of similar length, so that little goes to padding."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self._model = model
        # BART and its kin write special tokens of their own before any text.
        special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        opening = takewhile(special.__contains__, tokenizer(text_target="a")["input_ids"])
        self.start = (model.generation_config.decoder_start_token_id, *opening)

    def run(self, queries: list[Query]) -> None:
        """Run one pass, for the first query and others of about its length."""
        if (first := queries[0]).spans:
            return echo(
                self._model, first, input_ids=self._pad([first.tokens]), decoder_input_ids=self._pad([first.reply])
            )
        rows = self._choose(queries)
        stems: Stems = [(query, stem) for query, branch in rows for stem in branch]
        answer(self._model, stems, lambda: self._forward(rows))

    def _choose(self, queries: list[Query]) -> Rows:
        length = len(queries[0].tokens)
        alike = [query for query in queries if 1 / _MOST_PADDING <= len(query.tokens) / length <= _MOST_PADDING]
        alike.sort(key=lambda query: abs(len(query.tokens) - length))
        batch = alike[: 1 + 2 * tokens_per_pass(self._model.device) // length]
        return [(query, branch) for query in batch for branch in query.unread_branches()][:_ROWS_PER_PASS]

    def _forward(self, rows: Rows) -> Tensor:
        queries = list(dict.fromkeys(query for query, _ in rows))
        mask = self._pad([(1,) * len(query.tokens) for query in queries])
        wanted = any(query.awaits_states for query in queries)
        encoded = self._model.get_encoder()(
            input_ids=self._pad([query.tokens for query in queries]), attention_mask=mask, output_hidden_states=wanted
        )
        sources = [queries.index(query) for query, _ in rows]
        decoded = self._model(
            encoder_outputs=(encoded.last_hidden_state[sources],),
            attention_mask=mask[sources],
            decoder_input_ids=self._pad([self.start + branch[-1] for _, branch in rows]),
            use_cache=False,
            output_hidden_states=wanted,
        )
        for row, (query, _) in enumerate(rows):
            if query.awaits_states:
                query.hidden_states = summarise(
                    middle_layers(encoded.hidden_states, sources[row])[query.input_span],
                    middle_layers(decoded.decoder_hidden_states, row)[len(self.start) - 1],
                )
        places = [(row, len(self.start + stem) - 1) for row, (_, branch) in enumerate(rows) for stem in branch]
        logits: Tensor = decoded.logits
        return logits[torch.tensor(places).unbind(1)]

    def _pad(self, sequences: list[Tokens]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, sequences)), batch_first=True).to(self._model.device)
