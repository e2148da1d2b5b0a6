"""How TGI checks a request and generates from it, as on its usual (flash) path."""

import math
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import regex

from tests.servers.models import Model, Scores

Parameters = dict[str, Any]

Grammar = Literal["masks", "unlisted", "refused"]
"""A grammar `masks` the top tokens on the flash path. Elsewhere it picks the token, and is `unlisted` in them."""

_RULES = {
    "temperature": (lambda value: value > 0, "must be strictly positive"),
    "repetition_penalty": (lambda value: value > 0, "must be strictly positive"),
    "frequency_penalty": (lambda value: -2 <= value <= 2, "must be >= -2.0 and <= 2.0"),
    "top_p": (lambda value: 0 < value < 1, "must be > 0.0 and < 1.0"),
    "typical_p": (lambda value: 0 < value < 1, "must be > 0.0 and < 1.0"),
    "top_k": (lambda value: value > 0, "must be strictly positive"),
    "max_new_tokens": (lambda value: value > 0, "must be strictly positive"),
    "truncate": (lambda value: value > 0, "must be strictly positive"),
}
_WARPERS = {"temperature", "top_k", "top_p", "typical_p"}
_PENALTIES = {"repetition_penalty", "frequency_penalty"}


class ValidationError(Exception):
    """TGI would refuse the request with 422."""


class GenerationError(Exception):
    """The model's shard would fail, which TGI reports with 424."""


def check_parameters(parameters: Parameters, max_top_n_tokens: int, grammar: Grammar) -> None:
    for name, (valid, rule) in _RULES.items():
        if name in parameters and not valid(parameters[name]):
            raise ValidationError(f"`{name}` {rule}")
    if not 0 <= (top_n := parameters.get("top_n_tokens", 0)) <= max_top_n_tokens:
        raise ValidationError(f"`top_n_tokens` must be >= 0 and <= {max_top_n_tokens}. Given: {top_n}")
    if "grammar" in parameters and grammar == "refused":
        raise ValidationError("grammar is not supported")


def check_length(length: int, new_tokens: int, max_input_tokens: int, max_total_tokens: int) -> None:
    if length + new_tokens > max_total_tokens:
        raise ValidationError(
            f"`inputs` tokens + `max_new_tokens` must be <= {max_total_tokens}. "
            f"Given: {length} `inputs` tokens and {new_tokens} `max_new_tokens`"
        )
    if length > max_input_tokens:
        raise ValidationError(f"`inputs` must have less than {max_input_tokens} tokens. Given: {length}")


def generate(
    model: Model, prompt: list[Any], parameters: Parameters, grammar: Grammar = "masks", bfloat16: bool = False
) -> dict[str, Any]:
    """The body of a reply from `/generate`. In `bfloat16`, many log-probabilities tie."""
    top_n = parameters.get("top_n_tokens", 0)
    sampling = parameters.get("do_sample") or _WARPERS & parameters.keys()
    seed = parameters.get("seed", int(np.random.default_rng().integers(2**32))) if sampling else None
    rng = np.random.default_rng(seed) if sampling else None
    generated, tokens, top_tokens, text, finish_reason = [], [], [], "", "length"

    while finish_reason == "length" and len(generated) < parameters["max_new_tokens"]:
        scores = model.predict(prompt + generated)
        if not scores.tokens:  # Some builds list no top tokens, but they still generate one.
            scores, top_n = Scores([model.eos], np.zeros(1), 0.0), 0
        logprobs = listed = _logprobs(scores, prompt + generated, parameters)
        if "grammar" in parameters:
            allowed = _allowed(model, scores.tokens, parameters["grammar"]["value"], text)
            logprobs = _normalise(np.where(allowed, logprobs, -np.inf)) if allowed.any() else logprobs
            listed = logprobs if grammar == "masks" else listed
        if bfloat16:
            logprobs, listed = _in_bfloat16(logprobs), _in_bfloat16(listed)
        choice = np.argmax(logprobs + rng.gumbel(size=len(logprobs)) if rng else logprobs)
        generated.append(scores.tokens[choice])
        chosen = _entry(model, generated[-1], logprobs[choice])
        # Top tokens are decoded singly and the chosen one in context, so their texts can differ.
        tokens.append(chosen | {"text": model.decode(generated[-1:])})
        top_tokens.append([_entry(model, scores.tokens[i], listed[i]) for i in _top(listed, top_n)])
        text += "" if chosen["special"] else tokens[-1]["text"]
        if generated[-1] == model.eos:
            finish_reason = "eos_token"
        elif text.endswith(tuple(parameters.get("stop", ()))):
            finish_reason = "stop_sequence"

    if not (parameters.get("details") or parameters.get("decoder_input_details")):
        return {"generated_text": text}
    details = {
        "finish_reason": finish_reason,
        "generated_tokens": len(tokens),
        "seed": seed,
        "prefill": model.prefill(prompt) if parameters.get("decoder_input_details") else [],
        "tokens": tokens,
    }
    if parameters.get("top_n_tokens"):
        details["top_tokens"] = top_tokens
    return {"generated_text": text, "details": details}


def _allowed(model: Model, tokens: Any, pattern: str, written: str) -> np.ndarray:
    return _allowed_among(model, tokens if isinstance(tokens, range) else tuple(tokens), pattern, written)


@lru_cache(maxsize=32)
def _allowed_among(model: Model, tokens: Any, pattern: str, written: str) -> np.ndarray:
    """Each token with which the text can still become a match."""
    try:
        compiled = regex.compile(pattern)
    except regex.error as error:
        raise GenerationError from error
    return np.array([bool(compiled.fullmatch(written + model.decode([each]), partial=True)) for each in tokens])


def _in_bfloat16(values: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)


def _logprobs(scores: Scores, seen: list[Any], parameters: Parameters) -> np.ndarray:
    """Sampling parameters change the reported values too, even without `do_sample`."""
    if not (_WARPERS | _PENALTIES) & parameters.keys():
        return scores.logits - scores.normaliser
    logits = scores.logits.copy()
    for token in set(seen):
        if token in scores.tokens:
            index, penalty = scores.tokens.index(token), parameters.get("repetition_penalty", 1)
            logits[index] *= penalty if logits[index] < 0 else 1 / penalty
            logits[index] -= parameters.get("frequency_penalty", 0) * seen.count(token) / len(seen)
    logits /= parameters.get("temperature", 1)
    if "top_k" in parameters:
        logits[np.argsort(-logits)[parameters["top_k"] :]] = -np.inf
    if "top_p" in parameters:
        logits = _keep_mass(_normalise(logits), np.argsort(-logits), parameters["top_p"])
    if "typical_p" in parameters:
        logits = _normalise(logits)
        kept = logits[np.isfinite(logits)]
        entropy = -np.exp(kept) @ kept
        logits = _keep_mass(logits, np.argsort(abs(logits + entropy)), parameters["typical_p"])
    return _normalise(logits)


def _normalise(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits)


def _keep_mass(logprobs: np.ndarray, order: np.ndarray, mass: float) -> np.ndarray:
    count = np.searchsorted(np.exp(logprobs[order]).cumsum(), mass) + 1
    logprobs[order[count:]] = -np.inf
    return logprobs


def _top(logprobs: np.ndarray, n: int) -> list[int]:
    """Ties with the last entry give more than n; masked tokens give fewer."""
    if n == 0:
        return []
    last = -np.sort(np.partition(-logprobs, min(n, len(logprobs)) - 1)[:n])[-1]
    kept = np.flatnonzero(~(logprobs < last) & (logprobs != -math.inf))
    return kept[np.argsort(-logprobs[kept], kind="stable")].tolist()


def _entry(model: Model, token: Any, logprob: float) -> dict[str, Any]:
    return model.describe(token) | {"logprob": float(logprob) if math.isfinite(logprob) else None}
