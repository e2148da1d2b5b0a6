"""How TGI checks a request and generates from it, as on its usual (flash) path."""

import math
from typing import Any

import numpy as np

from tests.servers.models import Model, Scores

Parameters = dict[str, Any]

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


def check_parameters(parameters: Parameters, max_top_n_tokens: int) -> None:
    for name, (valid, rule) in _RULES.items():
        if name in parameters and not valid(parameters[name]):
            raise ValidationError(f"`{name}` {rule}")
    if not 0 <= (top_n := parameters.get("top_n_tokens", 0)) <= max_top_n_tokens:
        raise ValidationError(f"`top_n_tokens` must be >= 0 and <= {max_top_n_tokens}. Given: {top_n}")
    if "grammar" in parameters:
        raise ValidationError("grammar is not supported")


def check_length(length: int, new_tokens: int, max_input_tokens: int, max_total_tokens: int) -> None:
    if length + new_tokens > max_total_tokens:
        raise ValidationError(
            f"`inputs` tokens + `max_new_tokens` must be <= {max_total_tokens}. "
            f"Given: {length} `inputs` tokens and {new_tokens} `max_new_tokens`"
        )
    if length > max_input_tokens:
        raise ValidationError(f"`inputs` must have less than {max_input_tokens} tokens. Given: {length}")


def generate(model: Model, prompt: list[Any], parameters: Parameters) -> dict[str, Any]:
    """The body of a reply from `/generate`."""
    top_n = parameters.get("top_n_tokens", 0)
    sampling = parameters.get("do_sample") or _WARPERS & parameters.keys()
    seed = parameters.get("seed", int(np.random.default_rng().integers(2**32))) if sampling else None
    rng = np.random.default_rng(seed) if sampling else None
    generated, tokens, top_tokens, text, finish_reason = [], [], [], "", "length"

    while finish_reason == "length" and len(generated) < parameters["max_new_tokens"]:
        scores = model.predict(prompt + generated)
        if not scores.tokens:  # Some builds list no top tokens, but they still generate one.
            scores, top_n = Scores([model.eos], np.zeros(1), 0.0), 0
        logprobs = _logprobs(scores, prompt + generated, parameters)
        choice = np.argmax(logprobs + rng.gumbel(size=len(logprobs)) if rng else logprobs)
        generated.append(scores.tokens[choice])
        chosen = _entry(model, generated[-1], logprobs[choice])
        # Top tokens are decoded singly and the chosen one in context, so their texts can differ.
        tokens.append(chosen | {"text": model.decode(generated[-1:])})
        top_tokens.append([_entry(model, scores.tokens[i], logprobs[i]) for i in _top(logprobs, top_n)])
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
        "prefill": [],
        "tokens": tokens,
    }
    if parameters.get("top_n_tokens"):
        details["top_tokens"] = top_tokens
    return {"generated_text": text, "details": details}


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
    order = np.argsort(-logprobs, kind="stable")
    count = max(n, np.count_nonzero(logprobs >= logprobs[order[:n][-1]]))
    return [index for index in order[:count].tolist() if logprobs[index] != -math.inf]


def _entry(model: Model, token: Any, logprob: float) -> dict[str, Any]:
    return model.describe(token) | {"logprob": float(logprob) if math.isfinite(logprob) else None}
