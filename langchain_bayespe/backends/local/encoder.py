"""From a request's text to tokens."""

from dataclasses import replace
from functools import lru_cache

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from langchain_bayespe.backends.local.query import Query, Request
from langchain_bayespe.backends.local.spellings import Spellings, Tokens
from langchain_bayespe.backends.reading import tokens_of_spans
from langchain_bayespe.backends.template import ChatTemplate
from langchain_bayespe.errors import InputTooLongError
from langchain_bayespe.prompts.prompt import Prompt


class Encoder:
    """Writes prompts and labels the way that one model reads them."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, decoder_start: Tokens = ()
    ) -> None:
        self._decoder_start = decoder_start
        self._tokenizer = tokenizer
        self._causal = not config.is_encoder_decoder
        text_config = config.get_text_config() if self._causal else config
        self._limit = getattr(text_config, "max_position_embeddings", None) or tokenizer.model_max_length
        bos = tokenizer.bos_token_id
        self._bos: Tokens = (bos,) if self._tokenize("a", special_tokens=True)[0] == bos else ()
        self._template = lru_cache(64)(self._learn_template)
        self._fixed_tokens = lru_cache(64)(lambda text: len(self._tokenize(text)) - 1)  # The last may merge.
        self._spellings = lru_cache(64)(self._spell)

    def tokens(self, prompt: Prompt) -> Tokens:
        tokens = self._tokenize(self._template(len(prompt.turns)).fill(prompt), special_tokens=not self._causal)
        return self._bos + tokens if self._causal and tokens[: len(self._bos)] != self._bos else tokens

    def text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def encode(self, request: Request) -> Query:
        query = self._echo(request.prompt) if request.prompt.spans else self._ask(request.prompt, request.labels)
        length = query.length if self._causal else max(len(query.tokens), len(query.reply))
        if length > self._limit:
            raise InputTooLongError(
                f"The prompt has {length} tokens and this model takes at most {self._limit}. "
                "Shorten the input, or use fewer demonstrations."
            )
        return query

    def _echo(self, prompt: Prompt) -> Query:
        asked = self.tokens(replace(prompt, prefill=""))
        written = self._tokenizer(prompt.prefill, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        before = asked if self._causal else self._decoder_start
        reply = before + tuple(written["input_ids"])
        spans = tokens_of_spans([*[0] * len(before), *(end for _, end in written["offset_mapping"])], prompt.spans)
        states = slice(None) if prompt.with_features else None
        return Query(reply if self._causal else asked, 0, self._spellings((), "", ""), states, reply, spans)

    def _ask(self, prompt: Prompt, labels: tuple[str, ...]) -> Query:
        template, tokens = self._template(len(prompt.turns)), self.tokens(prompt)
        before, lead = (template.openings[-1] + prompt.prefill, prompt.label_lead) if self._causal else ("", "")
        text, start = template.fill(prompt), template.fixed_chars(prompt)
        fixed_tokens = self._fixed_tokens(text[:start])
        query = Query(tokens, fixed_tokens, self._spellings(labels, before, lead))
        if prompt.with_features:
            first, end = max(fixed_tokens, 0), len(tokens) - self._fixed_tokens(text[start + len(prompt.input) :]) - 1
            query.input_span = slice(first, max(end, first + 1))
        return query

    def decode(self, token: int) -> str:
        return str(self._tokenizer.decode([token]))

    def _learn_template(self, turns: int) -> ChatTemplate:
        if not self._tokenizer.chat_template:
            return ChatTemplate.plain(turns)
        probe = ChatTemplate.probe(turns)
        templated = self._tokenizer.apply_chat_template(probe, tokenize=False, enable_thinking=False)
        return ChatTemplate.learn(str(templated), turns)

    def _spell(self, labels: tuple[str, ...], before: str, lead: str) -> Spellings:
        start = self._tokenize(before)

        def continuation(text: str) -> Tokens:
            # On its own, a word may be given a leading space that it does not have here.
            tokens = self._tokenize(before + text)
            return tokens[len(start) :] if tokens[: len(start)] == start else self._tokenize(text)

        return Spellings(labels, lead, continuation)

    def _tokenize(self, text: str, *, special_tokens: bool = False) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=special_tokens, verbose=False))
