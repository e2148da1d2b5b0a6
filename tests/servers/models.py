"""Models for the TGI stand-in to serve. They share no code with the package under test."""

import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Messages = list[dict[str, str]]
Reply = Callable[[str], list[tuple[str, float | None]]]


class TemplateError(Exception):
    """The chat template is missing, or refused the messages."""


class Scores(NamedTuple):
    """Candidates for the next token. Their log-probabilities are `logits - normaliser`."""

    tokens: Sequence[Any]
    logits: np.ndarray
    normaliser: float


def chatml(messages: Messages) -> str:
    turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
    return turns + "<|im_start|>assistant\n"


class ScriptedModel:
    """Answers with `reply(prompt)`: the next tokens and their log-probabilities, `None` for NaN.

    The prompt is all that the model sees, including any BOS that the server added. `template` renders
    messages with a generation prompt; `None` is a model that has none. With `bos`, say "<s>", the
    tokenizer adds that token and the template writes it too. A token is a word with its leading
    space, a control token, or any other single character. A `base` model's tokenizer knows no chat markers.
    """

    slow = False
    eos = "<|im_end|>"
    _control = re.compile(r"<\|\w+\|>|</?s>|<[be]os>")
    _token = re.compile(rf" ?\w+|{_control.pattern}|.", re.DOTALL)

    def __init__(
        self,
        reply: Reply,
        *,
        template: Callable[[Messages], str] | None = chatml,
        bos: str | None = None,
        base: bool = False,
    ):
        self._token = re.compile(r" ?\w+|.", re.DOTALL) if base else self._token
        self.reply = reply
        self.template = template
        self.bos = bos

    def render(self, messages: Messages) -> str:
        if self.template is None:
            raise TemplateError("template not found")
        try:
            return (self.bos or "") + self.template(messages)
        except ValueError as error:
            raise TemplateError(error) from error

    def encode(self, text: str, add_special_tokens: bool) -> list[str]:
        return ([self.bos] if self.bos and add_special_tokens else []) + self._token.findall(text)

    def offsets(self, text: str, add_special_tokens: bool) -> list[tuple[int, int]]:
        added = [(0, 0)] if self.bos and add_special_tokens else []
        return added + [match.span() for match in self._token.finditer(text)]

    def predict(self, tokens: list[str]) -> Scores:
        reply = self.reply("".join(tokens))
        return Scores([text for text, _ in reply], np.array([value for _, value in reply], float), 0.0)

    def prefill(self, tokens: list[str]) -> list[dict[str, Any]]:
        """Empty, as without `--enable-prefill-logprobs`, unless `prompt_logprobs(text before, token)` is set."""
        if not (logprob := getattr(self, "prompt_logprobs", None)):
            return []
        return [
            {
                "id": self.describe(token)["id"],
                "text": token,
                "logprob": logprob("".join(tokens[:at]), token) if at else None,
            }
            for at, token in enumerate(tokens)
        ]

    def decode(self, tokens: list[str]) -> str:
        return "".join(tokens)

    def describe(self, token: str) -> dict[str, Any]:
        special = token == self.bos or bool(self._control.fullmatch(token))
        return {"id": zlib.crc32(token.encode()) >> 1, "text": token, "special": special}


class RealModel:
    """A causal model from transformers, run plainly in float32.

    `add_bos` imitates a Llama-style tokenizer, which adds BOS although its template writes one too.
    `lose_spaces` imitates SentencePiece, whose tokens lose their leading space when decoded singly.
    """

    slow = True

    def __init__(self, name: str, add_bos: bool = False, *, lose_spaces: bool = False):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype="float32").requires_grad_(False)
        self.eos = self.tokenizer.eos_token_id
        self.add_bos = add_bos
        self.lose_spaces = lose_spaces

    def render(self, messages: Messages) -> str:
        import jinja2

        if self.tokenizer.chat_template is None:
            raise TemplateError("template not found")
        try:
            text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        except jinja2.TemplateError as error:
            raise TemplateError(error) from error
        return self.tokenizer.bos_token + text if self.add_bos else text

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        added = [self.tokenizer.bos_token_id] if self.add_bos and add_special_tokens else []
        return added + self.tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def offsets(self, text: str, add_special_tokens: bool) -> list[tuple[int, int]]:
        added = [(0, 0)] if self.add_bos and add_special_tokens else []
        encoding = self.tokenizer(text, add_special_tokens=add_special_tokens, return_offsets_mapping=True)
        return added + encoding["offset_mapping"]

    def predict(self, tokens: list[int]) -> Scores:
        logits = self.model(self._tensor(tokens), logits_to_keep=1).logits[0, -1].double()
        return Scores(range(len(logits)), logits.numpy(), logits.logsumexp(0).item())

    def prefill(self, tokens: list[int]) -> list[dict[str, Any]]:
        logprobs = self.model(self._tensor(tokens)).logits[0].log_softmax(-1)
        values = [None, *(logprobs[at, token].item() for at, token in enumerate(tokens[1:]))]
        pairs = zip(tokens, values, strict=True)
        return [{"id": token, "text": self.decode([token]), "logprob": value} for token, value in pairs]

    def _tensor(self, tokens: list[int]) -> Any:
        import torch

        return torch.tensor([tokens])

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def describe(self, token: int) -> dict[str, Any]:
        text = self.decode([token])
        if self.lose_spaces:
            text = text.removeprefix(" ")
        return {"id": token, "text": text, "special": token in self.tokenizer.all_special_ids}


Model = ScriptedModel | RealModel
