"""Table 5 of the fair prompting appendix: one prompt, with four examples chosen in each way from 8.

Each seed has its own candidates and its own rows. They are development rows, since the default strategy
is chosen from this table.
"""

import random

import numpy as np
from scipy.stats import pearsonr

from benchmarks.tasks import (
    DEVELOPMENT,
    EXAMPLES,
    FAIR_TASKS,
    SMALL,
    RememberedEmbeddings,
    classifier_for,
    command_line,
    load_task,
    print_table,
)
from langchain_bayespe import Transformers, selection
from langchain_bayespe.prompts.variants import Example
from langchain_bayespe.running import loop
from langchain_bayespe.stats.bias import content_free_bias, fairness
from langchain_bayespe.task.inputs import CONTENT_FREE, to_text

STRATEGIES = ("Random", "Diverse", "Similar", "Top-2", "Top-4", "Greedy")


async def one_seed(prompter, task, embeddings, seed: int, rows: int) -> list[tuple[float, float, float]]:
    """For each strategy: accuracy, accuracy with contextual calibration, and fairness."""
    variant, first = prompter.variants[0], DEVELOPMENT + seed * rows
    texts, y = [to_text(each) for each in task.inputs[first : first + rows]], task.y[first : first + rows]
    offer = [
        Example(text=to_text(task.inputs[row]), label=task.y[row]) for row in random.Random(seed).sample(EXAMPLES, 8)
    ]
    vectors = np.array(embeddings.embed_documents([example.text for example in offer]))
    asked = [*CONTENT_FREE, *texts]
    nearest = np.argsort(np.array(embeddings.embed_documents(asked)) @ vectors.T, axis=1)[:, -4:]
    fixed = {
        "Random": offer[:4],
        "Diverse": await selection.most_diverse(embeddings, offer, 4, seed),
        "Top-2": await selection.top_fair(prompter, variant, offer, 2),
        "Top-4": await selection.top_fair(prompter, variant, offer, 4),
        "Greedy": await selection.greedy_fair(prompter, variant, offer, 4),
    }
    results = []
    for strategy in STRATEGIES:
        shown = (fixed.get(strategy) or [offer[place] for place in places] for places in nearest)
        readings = await loop.together(prompter.read(variant, *pair) for pair in zip(asked, shown, strict=True))
        free, scores = np.split(np.array([[reading.scores] for reading, _ in readings]), [len(CONTENT_FREE)])
        accuracies = [np.mean(each[:, 0].argmax(axis=1) == y) for each in (scores, scores - content_free_bias(free))]
        results.append((*accuracies, fairness(free)[0]))
    return results


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=32, help="for each of the 5 seeds")
    arguments = parser.parse_args()
    model, embeddings, results = Transformers(SMALL), RememberedEmbeddings(), {}
    for name in FAIR_TASKS:
        task = load_task(arguments.data, name)
        prompter = loop.run(classifier_for(task, model, arguments.cache).ensemble.prompter())
        results[name] = np.array(
            [loop.run(one_seed(prompter, task, embeddings, seed, arguments.rows)) for seed in range(5)]
        )
    for column, title in enumerate(("Accuracy, %", "With contextual calibration")):
        table = [
            [name, *(f"{100 * seeds.mean():.1f} ± {100 * seeds.std():.1f}" for seeds in each[:, :, column].T)]
            for name, each in results.items()
        ]
        means = np.mean([each[:, :, column].mean(axis=0) for each in results.values()], axis=0)
        print_table([title, *STRATEGIES], [*table, ["Mean", *(f"{100 * mean:.1f}" for mean in means)]])
    # Similar examples differ for each input, so they have no one fairness.
    fixed = [np.delete(each, STRATEGIES.index("Similar"), axis=1) for each in results.values()]
    correlations = [pearsonr(each[:, :, 2].ravel(), each[:, :, 0].ravel()).statistic for each in fixed]
    print_table(["", *results], [["Correlation of fairness with accuracy", *correlations]])
