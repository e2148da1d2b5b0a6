"""Keeping internal model calls out of the user's streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import BaseTracer


class _WithoutTokens:
    """A callback handler that hears of everything but streamed output."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler

    def __getattr__(self, name: str) -> Any:
        if name in ("on_llm_new_token", "on_stream_event"):
            return lambda *_, **__: None
        return getattr(self._handler, name)


def off_stream(config: RunnableConfig | None = None) -> RunnableConfig:
    """The config with no way for tokens to reach `astream_events`, LangGraph or a handler. Tracing stays."""
    config = ensure_config(config)
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        config["callbacks"] = manager = manager.copy()
        # LangChain adds the context's own handlers, such as a token counter, to every run.
        # Wrapped, they would be there twice.
        of_the_context = CallbackManager.configure().handlers if manager.handlers else []
        for handler in manager.handlers.copy():
            if hasattr(handler, "tap_output_iter"):
                manager.remove_handler(handler)
            elif not isinstance(handler, BaseTracer | _WithoutTokens) and handler not in of_the_context:
                manager.remove_handler(handler)
                muted: Any = _WithoutTokens(handler)
                manager.add_handler(muted)
    config["tags"] = [*config["tags"], "nostream"]
    return config


@contextmanager
def ambient(config: RunnableConfig | None) -> Iterator[None]:
    """Replace the config that runnables inherit. Bindings and graphs merge its handlers into their own."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
