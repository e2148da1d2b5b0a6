"""The shapes in which providers report log-probabilities."""

from itertools import accumulate
from typing import Any

from langchain_bayespe.backends.remote.tokens import Position
from langchain_bayespe.errors import ModelError

# Room for markdown or an empty think block before a label, where a reply can't be continued.
CLOSED_REPLY_TOKENS = 10
THINKING_TOKENS = 2048

_THINKING_STARTS = ("<think>", "<|channel|>")
_THINKING_ENDS = ("</think>", "final<|message|>")


def parse_logprobs(logprobs: Any) -> list[Position]:
    """Read OpenAI's `{"content": [...]}`, Ollama's bare list, or the older parallel lists."""
    try:
        match logprobs:
            case {"content": [_, *_] as content} | ([_, *_] as content):
                return [
                    Position(
                        each["token"],
                        [(top["token"], top["logprob"]) for top in each.get("top_logprobs") or ()],
                    )
                    for each in content
                ]
            case {"tokens": [_, *_] as tokens, "top_logprobs": [_, *_] as tops}:
                return [Position(token, list(top.items())) for token, top in zip(tokens, tops, strict=True)]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"The model's log-probabilities have an unknown shape: {logprobs!r:.200}. "
            "On llama.cpp, leave post_sampling_probs off."
        ) from error
    raise ModelError(
        "The model returned no log-probabilities. To estimate them by repeated sampling, at ten times the "
        "requests, pass model=ChatModel(llm, samples=10) with a LangChain chat model."
    )


def starts_thinking(choice: dict[str, Any]) -> bool:
    """Whether a reply begins with reasoning, by the server's account or by its first token."""
    message = choice.get("message") or {}
    text = "".join(each.get("token", "") for each in (choice.get("logprobs") or {}).get("content") or ())
    opened = text.lstrip().startswith(_THINKING_STARTS) and not any(end in text for end in _THINKING_ENDS)
    return opened or bool((message.get("reasoning") or message.get("reasoning_content") or "").strip())


def after_thinking(positions: list[Position]) -> list[Position]:
    """The positions of the answer itself, if the reply got that far."""
    written = accumulate((position.token for position in positions), lambda text, token: text[-20:] + token)
    ends = [place for place, text in enumerate(written, 1) if text.rstrip().endswith(_THINKING_ENDS)]
    return positions[ends[-1] :] or positions if ends else positions
