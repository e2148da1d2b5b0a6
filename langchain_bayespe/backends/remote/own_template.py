"""A chat template that the server doesn't read: from the user, or from the model's repository."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from langchain_bayespe.backends.template import DATE, ChatTemplate
from langchain_bayespe.errors import ConfigurationError, argument


class OwnTemplate(NamedTuple):
    """Jinja, as transformers saves it."""

    source: str
    eos_token: str

    def learn(self, turns: int) -> ChatTemplate:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # These tags only mark text for training.
        source = re.sub(
            r"(\{%-?\s*)(end)?generation(\s*-?%\})",
            lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}",
            self.source,
        )
        try:
            text = environment.from_string(source).render(
                messages=ChatTemplate.probe(turns)[:-1],
                add_generation_prompt=True,
                enable_thinking=False,
                bos_token="",  # The server adds it.
                eos_token=self.eos_token,
                strftime_now=DATE.strftime,
                raise_exception=_refuse,
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ConfigurationError(
                f"The chat template can't be used ({error}). Pass another as {argument('chat_template')}."
            ) from None
        return ChatTemplate.learn_from_request(text, turns)


def find_template(given: str | Path | None, model: str, revision: str | None) -> OwnTemplate | None:
    """The user's text or file, or else the one in the model's folder or on the Hub. It may block."""
    config: Any = {}
    with suppress(ValueError):
        config = json.loads(_read(model, revision, "tokenizer_config.json") or "{}")
    if given is None:
        source = _read(model, revision, "chat_template.jinja") or config.get("chat_template")
    else:
        source = str(given) if "{" in str(given) else _read_given(Path(given))
    eos = config.get("eos_token") or "</s>"
    return OwnTemplate(source, eos["content"] if isinstance(eos, dict) else eos) if isinstance(source, str) else None


def _read_given(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise ConfigurationError(
            f"{argument('chat_template')} must be a Jinja template or its file, and can't be read: {error}"
        ) from None


def _read(model: str, revision: str | None, name: str) -> str | None:
    from huggingface_hub import hf_hub_download

    with suppress(Exception):  # A missing file, a private repository and no network all mean the same here.
        path = Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name, revision=revision))
        return path.read_text(encoding="utf-8")
    return None


def _refuse(message: str) -> NoReturn:
    from jinja2 import TemplateError

    raise TemplateError(message)
