"""What a cascade saves, and what RAGGuard lets through."""

import numpy as np
from langchain_core.documents import Document
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.tasks import (
    LARGE,
    SMALL,
    RememberedEmbeddings,
    classifier_for,
    command_line,
    load_task,
    print_table,
)
from langchain_bayespe import Cascade, RAGGuard, Transformers, answerable_check, support_check

CHECKER = "google/flan-t5-base"
CASCADE_THRESHOLDS = (0.7, 0.8, 0.9)
MILLIONS_OF_PARAMETERS = {"embedder": 23, SMALL: 362, LARGE: 1711}


def cascade(arguments) -> None:
    """The small stage asks one prompt, and the large one up to two. Compute is parameters times prompts asked."""
    models, embeddings, table = {name: Transformers(name) for name in (SMALL, LARGE)}, RememberedEmbeddings(), []
    for name in ("sst2", "amazon", "dbpedia"):
        task = load_task(arguments.data, name)
        fitting, (inputs, labels) = task.rows(range(50)), task.rows(range(50, 150))
        large = classifier_for(task, models[LARGE], arguments.cache, instructions=[task.instruction] * 2)
        alone = large.fit(*fitting).batch(inputs)
        large_calls = np.array([each["calls"] for each in alone])
        for member in (None, embeddings):
            small = classifier_for(task, models[SMALL], arguments.cache, max_prompts=1, embeddings=member)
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


def rag(arguments) -> None:
    """Each question retrieves its own context. No context is in both the fitting and the test rows."""
    task = load_task(arguments.data, "squad2", words=None)
    contexts = {each["question"]: each["context"] for each in task.inputs}
    fitting, seen = task.inputs[:50], {each["context"] for each in task.inputs[:50]}
    test = [row for row, each in enumerate(task.inputs[:700]) if each["context"] not in seen][:200]
    questions, unanswerable = [task.inputs[row]["question"] for row in test], task.y[test] == 1
    tokenizer, writer = AutoTokenizer.from_pretrained(CHECKER), AutoModelForSeq2SeqLM.from_pretrained(CHECKER)

    def answer(request: dict) -> str:
        tokens = tokenizer(f"{request['context']}\n\nAnswer this question: {request['question']}", return_tensors="pt")
        return tokenizer.decode(writer.generate(**tokens, max_new_tokens=12)[0], skip_special_tokens=True)

    model, settings = Transformers(CHECKER), {"min_confidence": 0.5, "cache": arguments.cache}
    guard = RAGGuard(
        retriever=lambda question: [Document(contexts[question])],
        answer_chain=answer,
        answerable=answerable_check(model, **settings),
        supported=support_check(model, **settings),
    ).fit([each["question"] for each in fitting], task.y[:50] == 0)
    embed = RememberedEmbeddings().embed_documents
    first_check = guard.answerable.predict_proba([{"context": contexts[each], "question": each} for each in questions])
    rankings = {
        "Similarity cut-off": (np.array(embed(questions)) * embed([contexts[each] for each in questions])).sum(axis=1),
        "RAGGuard's first check": first_check[:, 0],
        "RAGGuard": [result["confidence"] for result in guard.batch(questions, {"max_concurrency": 1})],
    }
    table = [
        [name, int(unanswerable[np.argsort(ranking)[len(test) // 2 :]].sum())] for name, ranking in rankings.items()
    ]
    print_table([f"Accepting half of {len(test)}", f"Unanswerable let through, of {unanswerable.sum()}"], table)


if __name__ == "__main__":
    parts = {"cascade": cascade, "rag": rag}
    parser = command_line(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
