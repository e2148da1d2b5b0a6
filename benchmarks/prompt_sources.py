"""Tables 6 and 7 of the BayesPE paper, on trec: five prompts from each source, written by SmolLM2-1.7B."""

import random
from dataclasses import replace

import numpy as np
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline

from benchmarks.paper import compare
from benchmarks.tasks import EXAMPLES, LARGE, SMALL, classifier_for, command_line, load_task, print_table
from langchain_bayespe import Transformers
from langchain_bayespe.ensemble.prompter import Examples
from langchain_bayespe.prompts.variants import build_variants
from langchain_bayespe.running import loop
from langchain_bayespe.stats import metrics
from langchain_bayespe.task.labels import parse_labels
from langchain_bayespe.task.task import Task

METRICS = {
    "NLL": metrics.nll,
    "AUC": metrics.roc_auc,
    "ECE": metrics.ece,
    "MCE": metrics.mce,
    "Brier": metrics.brier,
    "F1": metrics.macro_f1,
}


def in_one_wording(instructions: list[str], labels: list[str], *, permuted: bool = False) -> list:
    """The paper varies the instruction alone, so the built-in wordings are held fixed here."""
    variants = []
    for seed, instruction in enumerate(instructions):
        order = random.Random(seed).sample(labels, len(labels)) if permuted else labels
        variant = build_variants([instruction], Task(parse_labels(order)), input_first=False, use_codes=False)[0]
        variants.append(variant.model_copy(update={"answers": tuple(labels)}))
    return variants


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=200, help="50 to fit on, and the rest to test")
    arguments = parser.parse_args()
    task = load_task(arguments.data, "trec")
    classifier = classifier_for(task, Transformers(SMALL), arguments.cache, members=["prompts"])
    sampling = {"max_new_tokens": 30, "do_sample": True, "temperature": 0.8, "return_full_text": False}
    # The checkpoint's own bfloat16 is many times slower on a CPU without instructions for it.
    pipeline = HuggingFacePipeline.from_model_id(
        LARGE, "text-generation", model_kwargs={"dtype": "float32"}, pipeline_kwargs=sampling
    )
    writer = ChatHuggingFace(llm=pipeline)
    reworded = classifier.with_paraphrases(writer, n=4).instructions
    proposed = classifier.with_proposed_instructions(writer, *task.rows(EXAMPLES[:30]), n=8, keep=5).instructions
    print("Paraphrases:", *reworded, "Proposed:", *proposed, "", sep="\n", flush=True)

    own = classifier.with_demonstrations(*task.rows(EXAMPLES), k=5).demonstrations
    shared = own.model_copy(update={"chosen": own.chosen[:1]})
    sources = {
        "Rephrase only": (in_one_wording(reworded, task.labels), shared),
        "Rephrase, examples": (in_one_wording(reworded, task.labels), own),
        "Rephrase, examples, label order": (in_one_wording(reworded, task.labels, permuted=True), own),
        "Proposed, zero-shot": (in_one_wording(proposed, task.labels), None),
    }
    inputs, y = task.inputs[: arguments.rows], task.y[: arguments.rows]
    prompter, table = loop.run(classifier.ensemble.prompter()), []
    for source, (variants, examples) in sources.items():
        scores = loop.run(
            replace(prompter, variants=variants, examples=Examples(examples)).record(inputs, readable=False)
        ).scores
        results = compare(scores, y, METRICS.values())
        table += [[source, method, *np.asarray(values)] for method, values in results.items()]
    print_table(["Prompts", "Method", *METRICS], table)
