"""A real llama-server on loopback, serving SmolLM2. Program and model are set up once, in `.cache/`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import httpx2
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PACKAGE = "llama.cpp=9222=cpu*"
ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "llama"
# The default 16-bit attention cache would move log-probabilities away from those of transformers.
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


@contextmanager
def llama_server(*, context: int = 2048, slots: int = 1) -> Iterator[str]:
    """Yield the base URL, ending in `/v1`. Each of the `slots` holds `context` tokens."""
    command = [_program(), "--model", _model_file(), "--alias", MODEL, "--threads", "1", *EXACT]
    command += ["--ctx-size", str(context * slots), "--parallel", str(slots), "--cache-ram", "0"]
    port = _free_port()
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            if not _becomes_healthy(process, f"http://127.0.0.1:{port}/health"):
                log.seek(0)
                pytest.fail(f"llama-server did not start:\n{log.read()[-2000:]}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _program() -> str:
    if found := shutil.which("llama-server"):
        return found
    program = CACHE / "env" / "bin" / "llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            _unavailable("neither llama-server nor micromamba is on PATH")
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run("installing it", ["micromamba", "create", "--yes", "--prefix", CACHE / "env", *channel, PACKAGE])
    return str(program)


def _model_file() -> Path:
    target = CACHE / f"{MODEL.split('/')[1]}-f32.gguf"
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        _run(
            "converting its model",
            [sys.executable, ROOT / "integrations/llama_cpp/convert.py", MODEL, target],
        )
    return target


def _run(step: str, command: list[str | Path]) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        _unavailable(f"{step} failed: {result.stderr.strip()[-500:]}")


def _unavailable(reason: str) -> NoReturn:
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"llama-server is unavailable: {reason}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _becomes_healthy(process: subprocess.Popen, url: str, seconds: float = 120) -> bool:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(url, trust_env=False).is_success:
                return True
        time.sleep(0.1)
    return False
