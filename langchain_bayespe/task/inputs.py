"""Any kind of input as the text that goes into a prompt."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ChatMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from pydantic import BaseModel

from langchain_bayespe.errors import InputError, InputTooLongError, at_row
from langchain_bayespe.values import digest

ClassifierInput = str | Mapping[str, Any] | Document | BaseMessage | Sequence[Any] | PromptValue

MAX_CHARS = 1_000_000
_MAX_DEPTH = 8
_BINARY = re.compile(r"[A-Za-z0-9+/=]{200}|;base64,|\"b'")
_SPEAKERS = {"human": "User", "ai": "Assistant"}

# Where a space stops text from acting as a control token (<|im_end|>, [INST]) or a fetched image.
_LIVE_MARKUP = re.compile(r"(?<=[<\uff1c])(?=[^\s<>]{1,48}[>\uff1e])|(?<=\[)(?=/?[a-z]?[A-Z_]{3,48}\])|(?<=!)(?=\[)")
_KNOWN_MARKUP = re.compile(
    r"<[|\uff5c/]|[|\uff5c]>|<(s|[be]os|unk|pad|mask|think|image)>|\[/?(INST|SYS|CLS|SEP|MASK|PAD|UNK)\]|!\["
)


def defuse(text: str) -> str:
    """The text, with nothing left that a tokenizer or a server would act on."""
    return _LIVE_MARKUP.sub(" ", text.encode(errors="replace").decode())


def defuse_label(label: str) -> str:
    """A label has to be written back as it is, so only what is known to be markup is changed."""
    return defuse(label) if _KNOWN_MARKUP.search(label) else label


CONTENT_FREE = ("N/A", "", defuse("[MASK]"))


def field_names(input_: Any) -> tuple[str, ...]:
    """The input's named fields. A single field counts as plain text."""
    input_ = as_mapping(input_)
    return tuple(map(str, input_)) if isinstance(input_, Mapping) and len(input_) > 1 else ()


def as_mapping(value: Any) -> Any:
    """A dataclass, a named tuple or a pydantic object as its fields. LangChain's own objects stay as they are."""
    if isinstance(value, str | Mapping | Document | BaseMessage | PromptValue):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value


def to_text(input_: Any, fields: tuple[str, ...] | None = None, requires: tuple[str, ...] = ()) -> str:
    """The input as text. `fields` are the ones that the classifier was built on, in their order."""
    input_ = as_mapping(input_)
    if lacking := [name for name in requires if not isinstance(input_, Mapping) or is_blank(input_.get(name))]:
        raise InputError(
            f"The input has no {' and no '.join(lacking)}. Pass a mapping with the fields {list(requires)}."
        )
    if fields:
        given = {str(name): value for name, value in input_.items()} if isinstance(input_, Mapping) else {}
        if missing := [name for name in fields if name not in given]:
            raise InputError(f"The input lacks {missing}. Pass a mapping with the fields {list(fields)}.")
        input_ = {name: given[name] for name in fields}
    elif fields is not None and field_names(input_):
        raise InputError(
            f"The input has the fields {list(input_)}, but the labelled rows were single texts. "
            "Pass the one field to classify, or fit on such mappings."
        )
    text = _text(input_, _MAX_DEPTH).strip()
    if not text:
        raise InputError("The input is empty, so there is nothing to classify. Filter such inputs out first.")
    if len(text) > MAX_CHARS:
        raise InputTooLongError(f"The input has {len(text):,} characters; the limit is {MAX_CHARS:,}. Split it.")
    return defuse(text)


def is_blank(input_: Any) -> bool:
    return not _text(as_mapping(input_), _MAX_DEPTH - 1).strip()


def to_texts(inputs: Sequence[Any], fields: tuple[str, ...] | None, requires: tuple[str, ...] = ()) -> list[str]:
    """Every row as text, naming the first that can't be."""
    texts = []
    for row, input_ in enumerate(inputs):
        try:
            texts.append(to_text(input_, fields, requires))
        except InputError as error:
            raise at_row(error, row) from None
    return texts


def text_id(text: str) -> str:
    """Recognises a row again, whatever its case and spacing, without storing it."""
    return digest(" ".join(text.casefold().split()))[:16]


def split_at_last_request(request: Any) -> tuple[str, int | None]:
    """A conversation up to the user's last message, and how many messages follow; `None` if it is no conversation."""
    if not (isinstance(request, list | tuple) and (messages := as_messages(request))):
        return defuse(_text(request, _MAX_DEPTH - 1).strip()), None
    end = max((place + 1 for place, message in enumerate(messages) if message.type == "human"), default=1)
    return defuse(_conversation(messages[:end])), len(messages) - end


def as_messages(value: Any) -> list[BaseMessage]:
    """The conversation that a value is, or an empty list."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, PromptValue | BaseMessage):
        return [value] if isinstance(value, BaseMessage) else value.to_messages()
    return [*map(_as_message, value)] if isinstance(value, list | tuple) and all(map(_is_message, value)) else []


def _text(value: Any, depth: int) -> str:
    if not depth:
        raise InputError(f"The input is nested more than {_MAX_DEPTH} deep. Flatten it.")
    match value:
        case str():
            return value
        case Document():
            return value.page_content
        case BaseMessage():
            return _conversation([value])
        case PromptValue():
            return _conversation(value.to_messages())
        case np.ndarray():
            return _text(value.tolist(), depth - 1)
        case Mapping():
            parts = {str(name): _text(item, depth - 1).strip() for name, item in value.items()}
            if len(parts) == 1 or not any(parts.values()):
                return "".join(parts.values())
            return "\n".join(f"{name.replace('_', ' ').capitalize()}: {part}" for name, part in parts.items())
        case list() | tuple() if value and all(map(_is_message, value)):
            return _conversation([*map(_as_message, value)])
        case list() | tuple():
            return "\n\n".join(_text(item, depth - 1) for item in value)
        case _ if (
            value is None
            or (isinstance(value, float) and math.isnan(value))
            or type(value).__name__ in ("NAType", "NaTType")
        ):
            return ""
        case _ if depth < _MAX_DEPTH and not isinstance(value, bytes):
            return str(value)
    raise InputError(
        f"Can't classify a {type(value).__name__}. Pass a string, a mapping of fields, a Document or messages."
    )


def _is_message(item: Any) -> bool:
    match item:
        case BaseMessage() | {"role": str(), "content": _}:
            return True
        case ("human" | "user" | "ai" | "assistant" | "system", str()):
            return True
    return False


def _as_message(item: Any) -> BaseMessage:
    try:
        # A table fills the keys that only other messages have with None.
        if isinstance(item, Mapping):
            item = {
                key: each.tolist() if isinstance(each, np.ndarray) else each
                for key, each in item.items()
                if each is not None or key == "content"
            }
        return convert_to_messages([item])[0]
    except (ValueError, KeyError):  # A role that LangChain doesn't know, such as "customer".
        content = item["content"] or ""
        return ChatMessage(
            role=item["role"],
            content=" ".join(_block_text(each, _MAX_DEPTH) for each in content)
            if isinstance(content, list)
            else str(content),
        )


def _conversation(messages: Sequence[BaseMessage]) -> str:
    said = [(getattr(message, "role", message.type), _message_text(message)) for message in messages]
    if len(said) == 1:
        return said[0][1]
    return "\n".join(f"{_SPEAKERS.get(role, role.capitalize())}: {text}" for role, text in said if text)


def _message_text(message: BaseMessage) -> str:
    listed = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    blocks = [message.content] if isinstance(message.content, str) else message.content_blocks
    said = (_block_text(block, _MAX_DEPTH) for block in blocks if not (listed and _is_call(block)))
    return " ".join(filter(None, (*said, *map(_call_text, listed)))).strip()


def _is_call(block: Any) -> bool:
    match block:
        case {"type": "non_standard", "value": {"type": kind}} | {"type": kind}:
            return kind in ("tool_call", "tool_use", "function_call", "invalid_tool_call")
    return False


def _call_text(call: Mapping[str, Any]) -> str:
    return f"(calls {call.get('name')} with {call.get('args', call.get('input', call.get('arguments')))})"


def _block_text(block: Any, depth: int) -> str:
    """Every kind of content is shown or marked, but for thinking."""
    match block:
        case str():
            return block
        case _ if not depth:
            return "(content not shown)"
        case {"type": "reasoning" | "thinking" | "redacted_thinking"}:
            return ""
        case {"type": "non_standard", "value": inner}:
            return _block_text(inner, depth - 1)
        case _ if _is_call(block):
            return _call_text(block)
        case {"text": str(text)}:
            return text
        case {"type": "image" | "audio" | "video" | "file" | "text-plain" as kind}:
            return f"({kind} not shown)"
        case {"content": str() | list() as content}:
            parts = [
                "(error)" if block.get("is_error") else block.get("title") or "",
                *([content] if isinstance(content, str) else content),
            ]
            return " ".join(filter(None, (_block_text(part, depth - 1) for part in parts)))
        case {"json": data} | {"output": data} | {"args": data}:
            return json.dumps(data, ensure_ascii=False, default=str)
    shown = json.dumps(block, ensure_ascii=False, default=str)
    is_binary = isinstance(block, Mapping) and _BINARY.search(shown)
    return f"({block.get('type', 'content')} not shown)" if is_binary else shown
