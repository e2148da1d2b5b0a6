"""Label probabilities on real llama.cpp and Ollama servers, against `Transformers` on the same prompts."""

import numpy as np

from benchmarks.tasks import classifier_for, command_line, load_task, print_table
from langchain_bayespe import Ollama, OpenAICompatible, Transformers
from langchain_bayespe.running import loop
from langchain_bayespe.stats.arrays import softmax
from tests.servers.llama import llama_server
from tests.servers.ollama import NAME, ollama_server
from tests.servers.programs import MODEL

TASKS = {2: "sst2", 16: "clinc", 40: "banking77"}


def read(task, model, rows: int):
    """What two prompts say about the first rows."""
    ensemble = classifier_for(task, model, True, instructions=[task.instruction] * 2).ensemble
    return loop.run(ensemble.record(task.inputs[:rows]))


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=10)
    arguments, table = parser.parse_args(), []
    local = Transformers(MODEL, dtype="float32")
    with llama_server() as llama, ollama_server() as ollama:
        for count, name in TASKS.items():
            task = load_task(arguments.data, name)
            task.labels = task.labels[:count]
            exact = softmax(read(task, local, arguments.rows).scores)
            for server, model in {"llama.cpp": OpenAICompatible(llama), "Ollama": Ollama(NAME, ollama)}.items():
                found = read(task, model, arguments.rows)
                worst = abs(softmax(found.scores) - exact).max(axis=2)
                listed = np.ones_like(worst, bool) if found.bounds is None else np.isnan(found.bounds).all(axis=2)
                where_listed = worst[listed].max() if listed.any() else "none"
                table.append([server, len(task.labels), worst.mean(), worst.max(), where_listed, found.calls.mean()])
    print_table(["Server", "Labels", "Mean of worst label", "Worst", "Worst with all listed", "Requests"], table)
