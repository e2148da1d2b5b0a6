"""Each reading as a child run, with its tokens, for LangChain's callbacks and tracers."""

import asyncio
from collections.abc import Awaitable, Callable

from langchain_core.callbacks import CallbackManager
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import get_callback_manager_for_config

from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.streams import off_stream


def anyone_listens() -> bool:
    """Whether the context has a handler or a tracer, for work that no config comes with."""
    return bool(CallbackManager.configure().handlers)


async def traced(read: Callable[[], Awaitable[Reading]], prompt: Prompt, backend: str, model: str) -> Reading:
    """Handlers are called on a thread, since they are the user's code and may block."""
    manager = get_callback_manager_for_config(off_stream())
    if not manager.handlers:
        return await read()
    manager.add_metadata({"ls_provider": "bayespe", "ls_model_name": model, "ls_model_type": "chat"}, inherit=False)
    messages = convert_to_messages([*prompt.messages, ("assistant", prompt.prefill)])
    [run] = await asyncio.to_thread(
        manager.on_chat_model_start, {"name": backend, "id": [backend]}, [messages], name=backend
    )
    try:
        reading = await read()
    except BaseException as error:
        await asyncio.to_thread(run.on_llm_error, error)
        raise
    sent, written = reading.usage
    reply = AIMessage(
        reading.said,
        usage_metadata={"input_tokens": sent, "output_tokens": written, "total_tokens": sent + written},
        response_metadata={"model_name": model},
    )
    await asyncio.to_thread(run.on_llm_end, LLMResult(generations=[[ChatGeneration(message=reply)]]))
    return reading
