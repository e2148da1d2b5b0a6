"""The models that the options name."""

import os
import sys
from argparse import Namespace

from langchain_core.embeddings import Embeddings
from pydantic import SecretStr

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.local import Transformers
from langchain_bayespe.backends.remote.http import as_secret
from langchain_bayespe.backends.remote.ollama import Ollama
from langchain_bayespe.backends.remote.openai import OpenAICompatible
from langchain_bayespe.backends.remote.tgi import TGI
from langchain_bayespe.cli.arguments import KEY_VARIABLE
from langchain_bayespe.errors import ConfigurationError, ModelError
from langchain_bayespe.extras import needs_extra

_KINDS = ("tgi", "openai", "ollama", "local")
_OWN_OPTIONS = {
    "model_name": ("openai", "ollama"),
    "server": ("openai",),
    "chat_template": ("tgi",),
    **dict.fromkeys(("dtype", "device"), ("local",)),
    **dict.fromkeys(("header", "extra_body", "timeout", "deadline"), _KINDS[:-1]),
}


def model_or_none(args: Namespace) -> Backend | None:
    """For the commands that can do without a language model."""
    return None if args.model.lower() == "none" else open_model(args)


def open_model(args: Namespace) -> Backend:
    """The back end for `--model`. Nothing is loaded or contacted yet."""
    kind, _, target = args.model.partition(":")
    if kind not in _KINDS or not target:
        raise ConfigurationError(
            "--model must be tgi:URL, openai:URL, ollama:NAME or local:NAME, as in tgi:http://localhost:8080."
        )
    for option, owners in _OWN_OPTIONS.items():
        if getattr(args, option) and kind not in owners:
            raise ConfigurationError(
                f"--{option.replace('_', '-')} is for {': and '.join(owners)}: models only. Leave it out."
            )
    if kind == "local":
        _hide_bars_in_logs()
        return Transformers(target, dtype=args.dtype or "auto", device=args.device or "auto")
    urls, key = target.split(","), server_key()
    settings = {
        name: value for name in ("extra_body", "timeout", "deadline") if (value := getattr(args, name)) is not None
    }
    settings["headers"] = dict(args.header or ())
    try:
        if kind == "tgi":
            return TGI(
                urls, token=key, chat_template=False if args.chat_template == "none" else args.chat_template, **settings
            )
        if kind == "openai":
            return OpenAICompatible(urls, args.model_name, api_key=key, server=args.server, **settings)
        settings["headers"] |= {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        return Ollama(args.model_name, urls, **settings) if "://" in target else Ollama(target, **settings)
    except ValueError as error:
        raise ConfigurationError(f"--model: {error}") from None


def server_key() -> SecretStr | None:
    """Never an argument, which shell histories and process lists would show."""
    return as_secret(os.environ.get(KEY_VARIABLE))


def open_embeddings(args: Namespace) -> Embeddings | None:
    """The sentence-transformers model that `--embeddings` names, loaded."""
    if args.embeddings is None:
        return None
    _hide_bars_in_logs()
    with needs_extra("embeddings"):
        import sentence_transformers  # noqa: F401
    from langchain_huggingface import HuggingFaceEmbeddings

    name = args.embeddings.removeprefix("local:")
    try:
        return HuggingFaceEmbeddings(model_name=name, model_kwargs={"device": args.device})
    except Exception as error:
        raise ModelError(f"Could not load {name!r} as a sentence-transformers model. {error}") from error


def _hide_bars_in_logs() -> None:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
