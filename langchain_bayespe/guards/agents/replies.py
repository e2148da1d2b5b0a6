"""What the middlewares share: calling the agent's model, judging, and stamping its replies."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, ensure_config
from langchain_core.runnables.config import merge_configs

from langchain_bayespe.errors import InputTooLongError
from langchain_bayespe.running.steps import Call, Steps, adrive, all_or_raise, call, drive
from langchain_bayespe.running.streams import ambient, off_stream

Handler = Callable[[ModelRequest[Any]], Any]


class StepMiddleware(AgentMiddleware[Any, Any, Any]):
    """Wraps the model's calls in `_steps`, for blocking and async agents alike."""

    def _steps(self, request: ModelRequest[Any], handler: Handler) -> Steps[Any]:
        raise NotImplementedError

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        return drive(self._steps(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await adrive(self._steps(request, handler))


def handle(handler: Handler, request: ModelRequest[Any]) -> Steps[Any]:
    return (yield Call(partial(handler, request), partial(handler, request)))


def escalate(handler: Handler, request: ModelRequest[Any], model: BaseChatModel) -> Steps[Any]:
    """Ask this model. An inner middleware can't route the call to another, though it can fall back from a failure."""
    failures = _Failures()

    class Pinned(ModelRequest[Any]):
        def override(self, **overrides: Any) -> ModelRequest[Any]:
            return super().override(**overrides if failures.seen else overrides | {"model": model})

    pinned = request.override(model=model)
    object.__setattr__(pinned, "__class__", Pinned)
    with ambient(merge_configs(ensure_config(), {"callbacks": [failures]})):
        return (yield from handle(handler, pinned))


class _Failures(BaseCallbackHandler):
    run_inline = True
    seen = False

    def on_llm_error(self, *_: Any, **__: Any) -> None:
        self.seen = True


def judge_all(judge: Runnable[Any, Any], inputs: list[Any]) -> Steps[list[Any]]:
    """Each result, or `None` for an input that has outgrown the judge, which is a reason for doubt."""
    results = yield from call(judge, "batch", inputs, off_stream(), return_exceptions=True)
    return all_or_raise([None if isinstance(each, InputTooLongError) else each for each in results])


def stamp_of(message: BaseMessage) -> dict[str, Any]:
    return message.response_metadata.get("bayespe", {})  # type: ignore[no-any-return]


def last_reply(messages: Sequence[BaseMessage]) -> AIMessage:
    return next(message for message in reversed(messages) if isinstance(message, AIMessage))


def last_request(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    return next((message for message in reversed(messages) if message.type == "human"), None)
