"""Middleware that checks an agent's answer against what its tools returned."""

from collections.abc import Iterable
from typing import Any, Literal

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from langchain_bayespe.claims.check import ClaimCheck
from langchain_bayespe.claims.splitting import Span, without
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.guards.agents.confidence import ConfidenceMiddleware
from langchain_bayespe.guards.agents.replies import Handler, last_reply, last_request
from langchain_bayespe.running.steps import Steps
from langchain_bayespe.task.inputs import is_blank, to_text


class GroundingMiddleware(ConfidenceMiddleware):
    """Checks each claim of an agent's final answer against its tools' results and what the user said.

    It has the `fit`, `certify` and `drafts` of `ConfidenceMiddleware`.

    Example:
        ```python
        grounding = GroundingMiddleware(ClaimCheck(checker, min_confidence=0.5), on_doubt="drop")
        agent = create_agent(llm, tools, middleware=[grounding])
        ```

    Args:
        check: It needs a certificate or a `min_confidence`, except to observe.
        on_doubt: `"abstain"`, `"escalate"` or `"observe"`, as for `ConfidenceMiddleware`. `"drop"` leaves out the
            sentences below the threshold, and abstains if none is left; no certificate covers what remains.
        escalate_to: The stronger model, whose answer is not checked.
        message: What the agent says when it abstains.
        tools: The tools whose results count as evidence, or their names. By default all.
    """

    _ACTIONS = ("escalate", "abstain", "drop", "observe")

    def __init__(
        self,
        check: ClaimCheck,
        *,
        on_doubt: Literal["escalate", "abstain", "drop", "observe"] | None = None,
        escalate_to: BaseChatModel | str | None = None,
        message: str = "I couldn't confirm an answer from what I found.",
        tools: Iterable[Any] | None = None,
    ) -> None:
        if not isinstance(check, ClaimCheck):
            raise ConfigurationError(f"GroundingMiddleware takes a ClaimCheck; got a {type(check).__name__}.")
        super().__init__(check, on_doubt=on_doubt, escalate_to=escalate_to, message=message, tools=tools)  # type: ignore[arg-type]

    def _parts(self, request: ModelRequest[Any], response: Any) -> list[AIMessage]:
        reply = last_reply(response.result)
        is_final = response.structured_response is not None or (not reply.tool_calls and reply.text.strip())
        return [reply.model_copy(update={"tool_calls": []})] if is_final else []

    def _input(self, request: ModelRequest[Any], response: Any, part: AIMessage) -> Any:
        said = [each for each in request.messages if not is_blank(each)]
        results = [
            each for each in said if each.type == "tool" and (self._guarded is None or each.name in self._guarded)
        ]
        question = last_request(said)
        context = [*results, *(each for each in said if each.type == "human")]
        return {
            "question": question and to_text(question),
            "context": [*map(to_text, context)] or ["Nothing was found."],
            "answer": str(part.text) if response.structured_response is None else response.structured_response,
        }

    def _step_in(
        self, request: ModelRequest[Any], handler: Handler, response: Any, result: Any
    ) -> Steps[tuple[Any, str]]:
        if (
            self.on_doubt == "drop"
            and result
            and result["abstain_reason"] == "unsupported"
            and response.structured_response is None
        ):
            claims, reply = result["claims"], last_reply(response.result)
            kept = self.classifier.gate.accepts([0] * len(claims), [claim["probability"] for claim in claims])
            if kept.any():
                text = without(reply.text, [Span(claim["start"], claim["end"]) for claim in claims], (~kept).tolist())
                return ModelResponse(result=[reply.model_copy(update={"content": text})]), "drop"
        return (yield from super()._step_in(request, handler, response, result))
