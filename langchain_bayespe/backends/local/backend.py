"""The public face of the local back end. Nothing here imports torch until a model is used."""

import asyncio
import copy
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from langchain_bayespe.backends.exact import ExactBackend
from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.local.batcher import Batcher
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.extras import needs_extra
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running.loop import PerProcess

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from langchain_bayespe.backends.local.engine import Engine
    from langchain_bayespe.backends.local.loading import LoadedModel


class Transformers(ExactBackend):
    """A causal or encoder-decoder model, run in this process for exact label probabilities.

    The model loads on first use. Concurrent calls share forward passes, and text that prompts start with
    is computed once. In 16-bit precision, scores vary slightly with what else is in the pass.

    Example:
        ```python
        model = Transformers("HuggingFaceTB/SmolLM2-1.7B-Instruct", dtype="float32", device="cpu")
        ```

    Args:
        name_or_folder: A name on the Hugging Face Hub, or a folder written by `save_pretrained`.
        dtype: `"float32"`, `"bfloat16"`, `"float16"`, or `"auto"` for that of the saved file that it opens, and
            otherwise what the hardware is fast at.
        device: A torch device, or `"auto"` for CUDA, MPS or the CPU, in that order.
        revision: A branch, tag or commit on the Hub.

    Raises:
        MissingExtraError: If the `local` extra is not installed.
        ConfigurationError: On first use, if the dtype or the device cannot be used.
        ModelError: On first use, if the model cannot be loaded.
    """

    def __init__(
        self,
        name_or_folder: str | os.PathLike[str] = "HuggingFaceTB/SmolLM2-360M-Instruct",
        *,
        dtype: "str | torch.dtype" = "auto",
        device: "str | torch.device" = "auto",
        revision: str | None = None,
    ) -> None:
        with needs_extra("local"):
            for package in ("torch", "transformers"):
                if find_spec(package) is None:
                    raise ModuleNotFoundError(name=package)
        self._name, self._dtype, self._device, self._automatic = os.fspath(name_or_folder), dtype, device, ""
        self._load: Callable[[str | torch.dtype], LoadedModel] = partial(_load, self._name, device, revision)
        self._loaded: LoadedModel | None = None
        self._batchers: PerProcess[Batcher] = PerProcess()
        self._in_precision: dict[str, Transformers] = {}

    @classmethod
    def from_model(cls, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> Self:
        """Use a model that is already loaded. Its weights are shared, and it is left as it is.

        Example:
            ```python
            model = Transformers.from_model(loaded_model, tokenizer)
            ```

        Args:
            model: A causal or encoder-decoder model of transformers.
            tokenizer: Its tokenizer.

        Returns:
            A back end for `model=`.
        """
        backend = cls(model.name_or_path or type(model).__name__, dtype=model.dtype)
        backend._load = partial(_borrow, model, tokenizer)
        return backend

    async def identify(self) -> ModelIdentity:
        return await self._batcher.identify()

    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        return await self._batcher.read(prompt, labels)

    async def can_echo(self) -> bool:
        return True

    async def echo(self, prompt: Prompt, identity: ModelIdentity) -> Reading:
        return await self._batcher.read(prompt, ())

    async def write(self, request: str, max_tokens: int) -> str:
        return await self._batcher.write(request, max_tokens)

    async def resolve(self, fitted: ModelIdentity | None = None) -> "Transformers":
        if self._dtype != "auto" or not (wanted := fitted and fitted.precision):
            return self
        self._automatic = self._automatic or await asyncio.to_thread(_automatic_precision, self._device)
        if wanted == self._automatic:
            return self
        if wanted not in self._in_precision:  # A twin, since other classifiers may rely on this one's precision.
            self._in_precision[wanted] = twin = copy.deepcopy(self)
            twin._dtype = wanted
        return self._in_precision[wanted]

    @property
    def offers(self) -> str:
        return "hidden_states"

    def __repr__(self) -> str:
        return f"Transformers({self._name!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None, "_in_precision": {}}

    @property
    def _batcher(self) -> Batcher:
        # A forked child keeps the weights, but its parent's thread is dead, perhaps halfway through a pass.
        return self._batchers.get(lambda: Batcher(self._start_engine))

    def _start_engine(self) -> "Engine":
        from langchain_bayespe.backends.local.engine import Engine

        self._loaded = self._loaded or self._load(self._dtype)
        return Engine(self._loaded)


def _load(name: str, device: "str | torch.device", revision: str | None, dtype: "str | torch.dtype") -> "LoadedModel":
    from langchain_bayespe.backends.local.loading import load

    return load(name, dtype, device, revision)


def _automatic_precision(device: "str | torch.device") -> str:
    from langchain_bayespe.backends.local.hardware import choose_device, choose_dtype, dtype_name

    return dtype_name(choose_dtype("auto", choose_device(device)))


def _borrow(model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", _: object) -> "LoadedModel":
    from langchain_bayespe.backends.local.loading import borrow

    return borrow(model, tokenizer)
