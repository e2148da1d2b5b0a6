"""The fitted default against the paper's method in a plain loop, and against anyjev, all in one dtype."""

import gc

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.peer import Anyjev
from benchmarks.tasks import SMALL, classifier_for, command_line, load_task, print_table, timed
from langchain_bayespe import Transformers
from langchain_bayespe.running.loop import run
from langchain_bayespe.stats import metrics
from langchain_bayespe.task.inputs import to_text


class PlainLoop:
    """One forward pass for each input and prompt, with logits at every position."""

    def __init__(self, dtype: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(SMALL)
        self._model = AutoModelForCausalLM.from_pretrained(SMALL, dtype=dtype)

    @torch.inference_mode()
    def run(self, classifier, inputs: list) -> None:
        ensemble = classifier.ensemble
        variants = run(ensemble.variants())
        for text in map(to_text, inputs):
            shown = ensemble.examples.for_input(text, range(len(variants)), hide_self=False)
            for variant, examples in zip(variants, shown, strict=True):
                messages = [*variant.render(text, examples).messages, {"role": "assistant", "content": variant.prefill}]
                tokens = self._tokenizer.apply_chat_template(messages, continue_final_message=True, return_tensors="pt")
                self._model(**tokens).logits[0, -1].softmax(-1)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--tasks", nargs="+", default=["amazon", "youtube"])
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    dtype = arguments.dtype
    loop, peer, table, test = PlainLoop(dtype), Anyjev(dtype), [], range(50, 50 + arguments.rows)
    recorded = Transformers(SMALL, dtype=dtype)
    for name in arguments.tasks:
        task = load_task(arguments.data, name)
        inputs, y = task.rows(test)[0], task.y[test]
        for shots in (0, 5):
            ours, paper = (
                classifier_for(task, recorded, arguments.cache, shots=shots, method=method, members=["prompts"]).fit(
                    *task.rows(range(50))
                )
                for method in ("calibrated", "paper")
            )
            # A new model and no score cache, so that nothing of the timed rows is remembered.
            ours = ours.model_copy(update={"model": Transformers(SMALL, dtype=dtype), "cache": False})
            gc.collect()  # Frees the last such model.
            ours.batch(task.inputs[:4])
            loop.run(paper, task.inputs[:1])
            probabilities, seconds = timed(ours.predict_proba, inputs)
            # The loop is timed on every tenth row, as it takes seconds for each.
            slow = timed(loop.run, paper, inputs[::10])[1] * len(inputs) / len(inputs[::10])
            others = {"Paper, plain loop": (paper.predict_proba(inputs), slow)}
            if not shots:
                others["anyjev"] = timed(peer.predict_proba, task, inputs)
                others["anyjev, adaptive"] = timed(peer.predict_proba, task, inputs, adaptive_shifts=True)
            for other, (theirs, their_seconds) in others.items():
                nlls = [metrics.nll(np.asarray(each), y) for each in (probabilities, theirs)]
                table.append(
                    [
                        f"{name}, {shots}-shot",
                        other,
                        f"{len(inputs) / seconds:.1f}",
                        f"{their_seconds / seconds:.1f}x",
                        *nlls,
                    ]
                )
    print_table(["Task", "Against", "Our inputs a second", "Speed-up", "Our NLL", "Their NLL"], table)
