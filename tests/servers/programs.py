"""Real servers' programs and their model, which are set up once, in `.cache/`."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import httpx2
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"


def program(name: str, package: str, folder: str) -> str:
    """The one on PATH, or else conda-forge's build."""
    if found := shutil.which(name):
        return found
    prefix = CACHE / folder / "env"
    if not (prefix / "bin" / name).exists():
        if not shutil.which("micromamba"):
            _unavailable(f"neither {name} nor micromamba is on PATH")
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run(f"installing {name}", ["micromamba", "create", "--yes", "--prefix", prefix, *channel, package])
    return str(prefix / "bin" / name)


def gguf_file() -> Path:
    target = CACHE / "llama" / f"{MODEL.split('/')[1]}-f32.gguf"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        _run("converting the model", [sys.executable, ROOT / "integrations/llama_cpp/convert.py", MODEL, target])
    return target


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command: list, health_url: str, env: Mapping[str, str] | None = None) -> Iterator[None]:
    """Enters once the server answers, and on leaving ends it with any process that it started."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env, start_new_session=True) as process,
    ):
        try:
            if not _becomes_healthy(process, health_url):
                log.seek(0)
                pytest.fail(f"{command[0]} did not start:\n{log.read()[-2000:]}")
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _run(step: str, command: list[str | Path]) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        _unavailable(f"{step} failed: {result.stderr.strip()[-500:]}")


def _unavailable(reason: str) -> NoReturn:
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"The server is unavailable: {reason}")


def _becomes_healthy(process: subprocess.Popen, url: str, seconds: float = 120) -> bool:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(url, trust_env=False).is_success:
                return True
        time.sleep(0.1)
    return False
