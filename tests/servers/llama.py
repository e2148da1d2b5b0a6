"""A real llama-server on loopback, serving SmolLM2."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.servers.programs import MODEL, free_port, gguf_file, program, running

PACKAGE = "llama.cpp=9222=cpu*"
# The default 16-bit attention cache would move log-probabilities away from those of transformers.
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


@contextmanager
def llama_server(*, context: int = 2048, slots: int = 1) -> Iterator[str]:
    """Yield the base URL, ending in `/v1`. Each of the `slots` holds `context` tokens."""
    command = [program("llama-server", PACKAGE, "llama"), "--model", gguf_file(), "--alias", MODEL, *EXACT]
    command += ["--threads", "1", "--ctx-size", str(context * slots), "--parallel", str(slots), "--cache-ram", "0"]
    port = free_port()
    with running([*command, "--host", "127.0.0.1", "--port", str(port)], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"
