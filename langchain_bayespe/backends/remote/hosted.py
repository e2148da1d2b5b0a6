"""The ways in which providers of OpenAI's chat API differ."""

import re
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from langchain_bayespe.backends.remote.logprobs import CLOSED_REPLY_TOKENS, THINKING_TOKENS
from langchain_bayespe.errors import RequestRefusedError

# OpenRouter otherwise cuts the middle out of a prompt that is too long for a small model.
NO_COMPRESSION = [{"id": "context-compression", "enabled": False}]

_LOWEST_USUAL_CAP = 5
_CAP_IN_REFUSAL = re.compile(
    r"(?:<=|less than or equal to|between \d+ and|at most|max(?:imum|\. allowed)?(?: \w+)?:?)\s*(\d+)"
)


def is_openrouter(url: str) -> bool:
    """Whether this is OpenRouter's own address."""
    return urlsplit(url).hostname == "openrouter.ai"


class Dialect(NamedTuple):
    """How to write a request that one provider accepts."""

    length_field: str = "max_tokens"
    takes_temperature: bool = True

    counts_in_logprobs: bool = False
    """Together takes the number of top tokens in `logprobs`."""

    compresses: bool = False
    thinks: bool = False

    @classmethod
    def of(cls, url: str) -> Self:
        together = urlsplit(url).hostname in ("api.together.xyz", "api.together.ai")
        return cls(counts_in_logprobs=together, compresses=is_openrouter(url))

    def fields(self, *, top_tokens: int | None = None, max_tokens: int | None = None) -> dict[str, Any]:
        """Without `max_tokens`, there is room for a label and for what a model writes before it."""
        fields: dict[str, Any] = {
            self.length_field: max_tokens or (THINKING_TOKENS if self.thinks else CLOSED_REPLY_TOKENS)
        }
        if self.takes_temperature:
            fields["temperature"] = 0
        if top_tokens:
            fields |= (
                {"logprobs": top_tokens} if self.counts_in_logprobs else {"logprobs": True, "top_logprobs": top_tokens}
            )
        return fields | ({"plugins": NO_COMPRESSION} if self.compresses else {})

    def adapted(self, refusal: RequestRefusedError, cap: int) -> tuple[Self, int] | None:
        """The dialect and the cap to try next, if the refusal names something that can be changed."""
        said = str(refusal).partition(" answered ")[2]
        if refusal.status not in (400, 422):
            return None
        if "max_completion_tokens" in said and self.length_field == "max_tokens":
            return self._replace(length_field="max_completion_tokens"), cap
        if "temperature" in said and self.takes_temperature:
            return self._replace(takes_temperature=False), cap
        if "logprobs" in said:
            if (named := _CAP_IN_REFUSAL.search(said)) and 1 < int(named[1]) < cap:
                return self, int(named[1])
            if re.search(r"\bint(eger)?\b", said) and "top_logprobs" not in said and not self.counts_in_logprobs:
                return self._replace(counts_in_logprobs=True), cap
            if cap > _LOWEST_USUAL_CAP:
                return self, _LOWEST_USUAL_CAP
            remedy = "Use another model, or sample with ChatModel(llm, samples=10)."
            refusal.args = (f"{refusal} It gives no log-probabilities. {remedy}",)
        return None
