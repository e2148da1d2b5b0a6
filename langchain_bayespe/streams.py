"""Keeping internal model calls out of the user's streams."""

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig, ensure_config


def off_stream(config: RunnableConfig | None = None) -> RunnableConfig:
    """The config without the handlers behind `astream_events` and LangGraph's streams. Tracing stays."""
    config = ensure_config(config)
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        config["callbacks"] = manager = manager.copy()
        for handler in [each for each in manager.handlers if hasattr(each, "tap_output_iter")]:
            manager.remove_handler(handler)
    config["tags"] = [*config["tags"], "nostream"]
    return config
