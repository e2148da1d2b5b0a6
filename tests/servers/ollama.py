"""A real Ollama on loopback, serving SmolLM2."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transformers import AutoTokenizer

from tests.servers.programs import CACHE, MODEL, free_port, gguf_file, program, running

PACKAGE = "ollama=0.24.0=cpu*"
NAME = "smol"


@contextmanager
def ollama_server(*, context: int = 2048) -> Iterator[str]:
    """Yield the server's URL. Its one model, `NAME`, has the chat template that transformers uses."""
    ollama, host = program("ollama", PACKAGE, "ollama"), f"127.0.0.1:{free_port()}"
    chat = [{"role": "user", "content": ""}]
    system = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(chat, tokenize=False).splitlines()[1]
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        env["OLLAMA_MODELS"] = str(CACHE / "ollama" / "models")
        Path(home, "Modelfile").write_text(
            f'FROM {gguf_file()}\nSYSTEM "{system.removesuffix("<|im_end|>")}"\n'
            f"PARAMETER num_ctx {context}\nPARAMETER num_thread 1\n"
        )
        with running([ollama, "serve"], f"http://{host}/api/version", env):
            subprocess.run([ollama, "create", NAME], cwd=home, env=env, check=True, capture_output=True)
            yield f"http://{host}"
