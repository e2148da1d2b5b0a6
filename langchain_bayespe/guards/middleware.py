"""Middleware that checks an agent's replies before its tools run."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError, InputTooLongError
from langchain_bayespe.extras import needs_extra
from langchain_bayespe.running.steps import Call, Steps, adrive, all_or_raise, call, drive
from langchain_bayespe.running.streams import ambient, off_stream
from langchain_bayespe.task.labels import plain
from langchain_bayespe.task.prediction import Prediction

with needs_extra("agents"):
    from langchain.agents.middleware import (
        AgentMiddleware,
        HumanInTheLoopMiddleware,
        ModelRequest,
        ModelResponse,
        hook_config,
    )
    from langchain.chat_models import init_chat_model

OnDoubt = Literal["escalate", "abstain", "interrupt"]


class ConfidenceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Has a classifier judge each reply of the agent's model, and steps in unless it accepts.

    A reply is streamed only once it is accepted. The message that the agent keeps carries the action
    taken and the prediction in `response_metadata["bayespe"]`.

    Example:
        ```python
        judge = reply_check(checker).fit([{"request": ..., "reply": ...}, ...], was_right, max_error=0.1)
        agent = create_agent(small, tools, middleware=[ConfidenceMiddleware(judge, escalate_to=large)])
        ```

    Args:
        classifier: Gets `{"request": messages so far, "reply": the model's message}`. It needs a
            certificate or a `min_confidence`.
        on_doubt: `"escalate"` asks `escalate_to` instead. `"abstain"` ends the run with `message`.
            `"interrupt"` checks tool calls only, and holds them for a human as `HumanInTheLoopMiddleware`
            does. By default it escalates if it has a model to escalate to, and otherwise abstains.
        escalate_to: The stronger model, or its name as `create_agent` takes it.
        accept: The label that lets a reply through.
        message: What the agent says when it abstains.

    If the classifier fails, the run fails and no tool runs.
    """

    def __init__(
        self,
        classifier: BayesPEClassifier,
        *,
        on_doubt: OnDoubt | None = None,
        escalate_to: BaseChatModel | str | None = None,
        accept: Any = True,
        message: str = "I'm not sure enough to answer that.",
    ) -> None:
        super().__init__()
        self.on_doubt = on_doubt or ("abstain" if escalate_to is None else "escalate")
        if self.on_doubt not in get_args(OnDoubt):
            raise ConfigurationError(f"on_doubt must be one of {get_args(OnDoubt)}; got {on_doubt!r}.")
        if (self.on_doubt == "escalate") != (escalate_to is not None):
            raise ConfigurationError('on_doubt="escalate" and escalate_to= go together. Pass both or neither.')
        classifier.require_threshold("ConfidenceMiddleware")
        if plain(accept) not in (labels := classifier.task.values):
            raise ConfigurationError(f"Pass accept= as the label that lets a reply through, one of {labels}.")
        self.classifier, self.accept, self.message = classifier, plain(accept), message
        self.escalate_to = init_chat_model(escalate_to) if isinstance(escalate_to, str) else escalate_to

    @property
    def name(self) -> str:
        """Distinct for each action, so that an agent can have one of each."""
        return f"ConfidenceMiddleware_{self.on_doubt}"

    def _steps(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Steps[Any]:
        self.classifier.require_threshold("ConfidenceMiddleware")
        if self.on_doubt == "interrupt":  # Nothing is withdrawn, so the reply may stream.
            response = yield from _handle(handler, request)
            if not _reply(response.result).tool_calls:
                return response
        else:
            with ambient(off_stream()):
                response = yield from _handle(handler, request)
        prediction = yield from self._judge({"request": request.messages, "reply": _reply(response.result)})
        action = "accept" if prediction and prediction["label"] == self.accept else self.on_doubt
        if action == "escalate" and self.escalate_to:
            response = yield from _handle(handler, request.override(model=self.escalate_to))
        elif action == "abstain":
            response = ModelResponse(result=[AIMessage(self.message)])
        reply = _reply(response.result)
        # Another of these middlewares may have stepped in on this reply. Only a hold for a human may replace that.
        if _action(reply) in (None, "accept") or action == "interrupt":
            reply.response_metadata["bayespe"] = {"action": action, "prediction": prediction}
        return response

    def _judge(self, judged: dict[str, Any]) -> Steps[Prediction | None]:
        """`None` for a conversation that has outgrown the judge, which is a reason for doubt."""
        [result] = yield from call(self.classifier, "batch", [judged], off_stream(), return_exceptions=True)
        return None if isinstance(result, InputTooLongError) else all_or_raise([result])[0]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return drive(self._steps(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await adrive(self._steps(request, handler))

    @hook_config(can_jump_to=["end"])
    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        # The interrupt is here because resuming reruns its node: the human must approve the call that runs.
        reply = _reply(state["messages"])
        action = _action(reply)
        if action == self.on_doubt == "abstain":
            return {"jump_to": "end"}
        if action == self.on_doubt == "interrupt":
            review: Any = HumanInTheLoopMiddleware({tool_call["name"]: True for tool_call in reply.tool_calls})
            return dict(review.after_model(state, runtime) or {})
        return None

    @hook_config(can_jump_to=["end"])
    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)


def _handle(handler: Callable[[ModelRequest[Any]], Any], request: ModelRequest[Any]) -> Steps[Any]:
    return (yield Call(partial(handler, request), partial(handler, request)))


def _action(reply: AIMessage) -> Any:
    return reply.response_metadata.get("bayespe", {}).get("action")


def _reply(messages: Sequence[BaseMessage]) -> AIMessage:
    return next(message for message in reversed(messages) if isinstance(message, AIMessage))
