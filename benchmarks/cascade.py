"""What a cascade saves."""

import numpy as np

from benchmarks.tasks import (
    LARGE,
    SMALL,
    RememberedEmbeddings,
    classifier_for,
    command_line,
    load_task,
    print_table,
)
from langchain_bayespe import Cascade, Transformers

CASCADE_THRESHOLDS = (0.7, 0.8, 0.9)
MILLIONS_OF_PARAMETERS = {"embedder": 23, SMALL: 362, LARGE: 1711}


def cascade(arguments) -> None:
    """The small stage asks one prompt, and the large one up to two. Compute is parameters times prompts asked."""
    models, embeddings, table = {name: Transformers(name) for name in (SMALL, LARGE)}, RememberedEmbeddings(), []
    for name in ("sst2", "amazon", "dbpedia"):
        task = load_task(arguments.data, name)
        fitting, (inputs, labels) = task.rows(range(50)), task.rows(range(50, 150))
        large = classifier_for(
            task, models[LARGE], arguments.cache, instructions=[task.instruction] * 2, members=["prompts"]
        )
        alone = large.fit(*fitting).batch(inputs)
        large_calls = np.array([each["calls"] for each in alone])
        for member in (None, embeddings):
            small = classifier_for(
                task,
                models[SMALL],
                arguments.cache,
                max_prompts=1,
                embeddings=member,
                members=["prompts", *["embeddings"] * bool(member)],
            )
            small.fit(*fitting)
            row = [name + (", with embeddings" if member else ""), f"{share_right(alone, labels):.0%}"]
            for threshold in CASCADE_THRESHOLDS:
                small.min_confidence = threshold
                results = Cascade([small, large]).batch(inputs)
                escalated_calls = large_calls @ [each["stage"] for each in results]
                calls = {
                    "embedder": len(inputs) if member else 0,
                    SMALL: sum(each["calls"] for each in results) - escalated_calls,
                    LARGE: escalated_calls,
                }
                compute = sum(MILLIONS_OF_PARAMETERS[model] * count for model, count in calls.items())
                share = compute / (MILLIONS_OF_PARAMETERS[LARGE] * large_calls.sum())
                row.append(f"{share_right(results, labels):.0%} at {share:.2f}")
            table.append(row)
    print_table(["Task", "1.7B alone", *(f"Escalating below {each}" for each in CASCADE_THRESHOLDS)], table)


def share_right(predictions: list, labels: list) -> float:
    return np.mean([each["label"] == label for each, label in zip(predictions, labels, strict=True)])


if __name__ == "__main__":
    cascade(command_line(__doc__).parse_args())
