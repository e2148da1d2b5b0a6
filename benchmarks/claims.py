"""Checking claims: on real hallucinations, behind a real retriever, and over many passages.

The claim check's priors were chosen on ragtruth's first 789 rows. Its last 200 are for testing.
"""

import numpy as np
import torch
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.tasks import SMALL, RememberedEmbeddings, print_table, read_rows, run_parts, timed
from langchain_bayespe import ClaimCheck, RAGGuard, Transformers, answerable_check
from langchain_bayespe.guards.rag.gold import judges
from langchain_bayespe.running import loop

FITTING, TEST = slice(50), slice(-200, None)


def as_cases(rows: list[dict]) -> list[dict]:
    return [{"question": row["question"], "context": row["passages"], "answer": row["answer"]} for row in rows]


def aurocs(check: ClaimCheck, rows: list[dict]) -> list[float]:
    """For answers and for sentences, and the calibration error of answers."""
    results, supported = check.batch(as_cases(rows)), np.array([not row["spans"] for row in rows])
    sentences = [
        (
            all(span["end"] <= claim["start"] or claim["end"] <= span["start"] for span in row["spans"]),
            claim["probability"],
        )
        for row, result in zip(rows, results, strict=True)
        for claim in result["claims"]
    ]
    confidence = np.array([each["confidence"] for each in results])
    return [
        roc_auc_score(supported, confidence),
        roc_auc_score(*zip(*sentences, strict=True)),
        ece(confidence, supported),
    ]


def ece(confidence: np.ndarray, right: np.ndarray) -> float:
    """Over ten bins of the probability of being right."""
    bins = np.minimum(confidence * 10, 9).astype(int)
    return abs(np.bincount(bins, confidence - right)).sum() / len(right)


def hallucinations(arguments) -> None:
    rows, model = read_rows(arguments.data, "ragtruth"), Transformers(arguments.model)
    spans = [row["spans"] for row in rows[FITTING]]
    cases = {
        "Fitted on spans": (None, spans, TEST),
        "Fitted on verdicts": (None, [not each for each in spans], TEST),
        "The members of a server with prompt log-probabilities": (["prompts", "words", "likelihood"], spans, TEST),
        "Those of a server without": (["prompts", "words"], spans, TEST),
        "Unfitted, without prompts": (["words", "likelihood"], None, TEST),
        "Unfitted, on the last 60 rows": (None, None, slice(-60, None)),
    }
    table = []
    for name, (members, y, test) in cases.items():
        check = ClaimCheck(model, members=members, cache=arguments.cache)
        table.append([name, *aurocs(check.fit(as_cases(rows[FITTING]), y) if y else check, rows[test])])
        print(*table[-1], flush=True)
    print_table(["AUROC", "Answers", "Sentences", "ECE of answers"], table)


def peer(arguments) -> None:
    """uqlm's cosine score of an answer against its passages, which needs no further model. `pip install uqlm`."""
    from uqlm.black_box import CosineScorer

    rows, scorer = read_rows(arguments.data, "ragtruth"), CosineScorer()
    test, check = rows[TEST], ClaimCheck(None).fit(as_cases(rows[FITTING]), [row["spans"] for row in rows[FITTING]])
    theirs, their_seconds = timed(scorer.evaluate, [row["answer"] for row in test], [row["passages"] for row in test])
    (ours, *_), seconds = timed(aurocs, check, test)
    table = [
        ["uqlm", roc_auc_score([not row["spans"] for row in test], theirs), their_seconds],
        ["ClaimCheck(None)", ours, seconds],
    ]
    print_table(["", "AUROC of answers", "Seconds"], table)


def cost(arguments) -> None:
    """Against one forward pass over the passages and the answer, with the answer's logits."""
    rows = read_rows(arguments.data, "ragtruth")
    tokenizer, plain = (
        AutoTokenizer.from_pretrained(arguments.model),
        AutoModelForCausalLM.from_pretrained(arguments.model, dtype="float32"),
    )
    model, table = Transformers(arguments.model, dtype="float32"), []
    fitted = ClaimCheck(model, cache=arguments.cache).fit(
        as_cases(rows[FITTING]), [row["spans"] for row in rows[FITTING]]
    )

    @torch.inference_mode()
    def one_pass(row: dict) -> None:
        answer = tokenizer.encode(row["answer"])
        plain(
            torch.tensor([tokenizer.encode("\n\n".join([*row["passages"], row["question"]])) + answer]),
            logits_to_keep=len(answer),
        )

    fitted._cache = False
    for name, check, some in (
        ("Fitted", fitted, rows[700:705]),
        ("Unfitted", ClaimCheck(model, cache=False), rows[705:710]),
    ):
        ours, passes = (
            sum(timed(work, row)[1] for row in some)
            for work in (lambda row, check=check: check.invoke(as_cases([row])[0]), one_pass)
        )
        table.append([name, ours / len(some), ours / passes])
    print_table(["", "Seconds an answer", "Forward passes"], table)


def retrieval(arguments) -> None:
    """squad2_qa: four of all 600 contexts are retrieved. No context is behind both a fitting and a test question."""
    rows, embeddings = read_rows(arguments.data, "squad2_qa"), RememberedEmbeddings()
    store = InMemoryVectorStore.from_texts(list(dict.fromkeys(row["context"] for row in rows)), embeddings)
    rows = list({row["context"]: row for row in rows}.values())[: 60 + arguments.questions]
    questions, gold = [row["question"] for row in rows], [row["answers"] for row in rows]
    writer, written = Transformers(arguments.writer), {}

    def answer(request: dict) -> str:
        prompt = f"{request['context']}\n\nAnswer this question in a few words: {request['question']}"
        return written.get(prompt) or written.setdefault(prompt, loop.run(writer.write(prompt, 16)))

    model = Transformers(arguments.model)
    settings = {"min_confidence": 0.0, "cache": arguments.cache}
    checks = {"answerable": answerable_check(model, **settings), "supported": ClaimCheck(model, **settings)}
    guard = RAGGuard(retriever=store.as_retriever(search_kwargs={"k": 4}), answer_chain=answer, **checks)
    for question in questions:  # One at a time, so that the two checks share the model's reading of the passages.
        guard._copy().fit([question], [None])
    guard.fit(questions[:60], gold[:60])
    results, tested = guard.batch(questions[60:], {"max_concurrency": 1}), questions[60:]
    right = np.array(
        [judge(None, each["answer"]) for judge, each in zip(judges(gold[60:], len(results)), results, strict=True)]
    )
    confidence = np.array([each["confidence"] for each in results])
    similarity = [store.similarity_search_with_score(question, 1)[0][1] for question in tested]
    wrong = [int((~right[np.argsort(each)[len(tested) // 2 :]]).sum()) for each in (similarity, confidence)]
    print_table(
        ["Questions", "Wrong", "Of half, by similarity", "By RAGGuard", "ECE"],
        [[len(tested), int((~right).sum()), *wrong, ece(confidence, right)]],
    )


def many_passages(arguments) -> None:
    """hotpotqa: the chain gives the gold answer, so every abstention refuses a right one. Nothing is fitted."""
    rows, model, table = read_rows(arguments.data, "hotpotqa")[:40], Transformers(arguments.model), []
    by_question = {row["question"]: row for row in rows}
    for name, only_gold in (("The two gold paragraphs", True), ("All ten", False)):

        def retrieve(question: str, only_gold=only_gold) -> list[Document]:
            row = by_question[question]
            found = (each for each in row["paragraphs"] if not only_gold or each["title"] in row["supporting_titles"])
            return [Document(each["text"], metadata={"title": each["title"]}) for each in found]

        settings = {"min_confidence": 0.5, "cache": arguments.cache}
        guard = RAGGuard(
            retriever=retrieve,
            answer_chain=lambda request: by_question[request["question"]]["answers"][0],
            answerable=answerable_check(model, **settings),
            supported=ClaimCheck(model, **settings),
        )
        reasons = [guard.invoke(question)["abstain_reason"] for question in by_question]
        table.append([name, *(reasons.count(each) / len(rows) for each in ("unanswerable", "unsupported"))])
    print_table(["Refused", "By the first check", "By the second"], table)


if __name__ == "__main__":
    run_parts(
        __doc__,
        hallucinations,
        peer,
        cost,
        retrieval,
        many_passages,
        model=SMALL,
        writer="google/flan-t5-base",
        questions=100,
    )
