"""The shapes in which providers report log-probabilities."""

from typing import Any

from langchain_bayespe.backends.remote.tokens import Position
from langchain_bayespe.errors import ModelError

# Room for markdown or an empty think block before a label, where a reply can't be continued.
CLOSED_REPLY_TOKENS = 10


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
