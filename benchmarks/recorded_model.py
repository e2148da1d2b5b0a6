"""A real model for the TGI stand-in, which computes each prompt once over many runs."""

import sqlite3
from hashlib import sha256
from os.path import commonprefix
from pathlib import Path

import numpy as np
import torch
from transformers import DynamicCache

from tests.servers.models import RealModel, Scores


class RecordedModel(RealModel):
    """Keeps each prompt's last hidden state on disk, and reuses the start of an earlier prompt, as TGI does."""

    def __init__(self, name: str, folder: Path) -> None:
        super().__init__(name)
        self._caches = {}
        folder.mkdir(parents=True, exist_ok=True)
        self._states = sqlite3.connect(folder / f"{Path(name).name}.sqlite", check_same_thread=False)
        self._states.execute("CREATE TABLE IF NOT EXISTS states (prompt TEXT PRIMARY KEY, state BLOB)")

    @torch.inference_mode()
    def predict(self, tokens: list[int]) -> Scores:
        key = sha256(repr(tokens).encode()).hexdigest()
        if not (found := self._states.execute("SELECT state FROM states WHERE prompt = ?", (key,)).fetchone()):
            found = (self._last_state(tokens).numpy().tobytes(),)
            with self._states:
                self._states.execute("INSERT OR IGNORE INTO states VALUES (?, ?)", (key, *found))
        logits = self.model.lm_head(torch.tensor(np.frombuffer(found[0], np.float32))).double()
        return Scores(range(len(logits)), logits.numpy(), logits.logsumexp(0).item())

    def prefill(self, tokens: list[int]) -> list:
        return []

    def _last_state(self, tokens: list[int]) -> torch.Tensor:
        wording = tuple(tokens[:40])
        earlier, cache = self._caches.pop(wording, ([], DynamicCache()))
        shared = len(commonprefix([earlier, tokens[:-1]]))  # noqa: RUF071 (lists of tokens, not paths)
        if shared < len(earlier):
            cache.crop(shared - len(earlier))
        hidden = self.model.model(torch.tensor([tokens[shared:]]), cache=cache).last_hidden_state
        self._caches = dict([*self._caches.items()][-9:]) | {wording: (tokens, cache)}
        return hidden[0, -1]
