"""The CUDA path: whether it agrees with the CPU, and its speed against plain batched forward passes.

The models have real architectures and random weights, so only the tokenizer is downloaded.
"""

import argparse
import csv
import statistics

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.tasks import SMALL, print_table, timed
from langchain_bayespe import BayesPEClassifier, ClaimCheck, Transformers
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running import loop
from langchain_bayespe.samples import HANDBOOK, TICKETS

SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SMOL = {"135M": (576, 1536, 30, 9, 3), "1.7B": (2048, 8192, 24, 32, 32)}
TEXTS, LABELS = zip(
    *((row["text"], row["label"]) for row in csv.DictReader(TICKETS.open(encoding="utf-8"))), strict=True
)
PASSAGES = [each for each in HANDBOOK.read_text(encoding="utf-8").split("\n\n") if not each.startswith("#")]
CASES = [
    {
        "question": TEXTS[row],
        "context": [TEXTS[row], *PASSAGES[row % 9 :][:8]],
        "answer": " ".join(TEXTS[row + 1 :][:4]),
    }
    for row in range(64)
]


def smol(size: str, tokenizer):
    sizes = dict(zip(SIZES, SMOL[size], strict=True))
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), max_position_embeddings=8192, **sizes)
    return AutoModelForCausalLM.from_config(config).eval()


def triage(model: Transformers) -> BayesPEClassifier:
    instruction = "Which team should handle this ticket?"
    return BayesPEClassifier(model=model, labels=sorted(set(LABELS)), instructions=instruction, cache=False)


def outputs(model, tokenizer) -> list[np.ndarray]:
    """Labels' log-probabilities, hidden states, and claims' probabilities."""
    backend = Transformers.from_model(model, tokenizer)
    prompts = (Prompt((f"Ticket: {text}",), "Answer:", input=text, with_features=True) for text in TEXTS[:4])
    states = [np.frombuffer(loop.run(backend.read(each, ("yes", "no"))).hidden_states, np.float16) for each in prompts]
    checked = ClaimCheck(backend, cache=False).batch(CASES[:3])
    return [
        triage(backend).label_scores(TEXTS[:16]),
        np.array(states, dtype=np.float32),
        np.array([claim["probability"] for each in checked for claim in each["claims"]]),
    ]


def agreement(tokenizer) -> None:
    t5 = AutoConfig.for_model("t5", vocab_size=len(tokenizer), decoder_start_token_id=0)
    table = []
    for model in (smol("135M", tokenizer), AutoModelForSeq2SeqLM.from_config(t5).eval()):
        expected = outputs(model, tokenizer)
        for dtype in (torch.float32, torch.bfloat16):
            found = outputs(model.to("cuda", dtype), tokenizer)
            gaps = (f"{abs(one - other).max():.1e}" for one, other in zip(found, expected, strict=True))
            table.append([model.config.model_type, dtype, *gaps])
    print_table(["Largest difference from the CPU", "", "Label scores", "Hidden states", "Claims"], table)


def speed(tokenizer) -> None:
    with torch.device("cuda"):
        model = smol("1.7B", tokenizer).bfloat16()

    @torch.inference_mode()
    def forward(texts: list[str], size: int) -> None:
        for start in range(0, len(texts), size):
            batch = tokenizer(texts[start : start + size], padding=True, padding_side="left", return_tensors="pt")
            model(**batch.to("cuda"), logits_to_keep=1, use_cache=False).logits.log_softmax(-1)[..., :3].cpu()

    def classify(inputs):
        return triage(Transformers.from_model(model, tokenizer)), [p for each in inputs for p in shown.render(each)]

    def check(inputs):
        return ClaimCheck(Transformers.from_model(model, tokenizer), cache=False), [str(each) for each in inputs]

    shown, table = triage(Transformers.from_model(model, tokenizer)), []
    for name, make, inputs, one_by_one in (
        ("Five prompts, batch", classify, list(TEXTS), False),
        ("Five prompts, invoke", classify, list(TEXTS[:40]), True),
        ("Unfitted ClaimCheck, batch", check, CASES, False),
        ("Unfitted ClaimCheck, invoke", check, CASES[:16], True),
    ):
        rounds = []
        for _ in range(3):  # Each with an empty prefix cache.
            runnable, texts = make(inputs[1:])
            runnable.invoke(inputs[0])
            _, ours = timed(list, map(runnable.invoke, inputs[1:])) if one_by_one else timed(runnable.batch, inputs[1:])
            rounds.append([timed(forward, texts, len(texts) // len(inputs[1:]) if one_by_one else 64)[1], ours])
        plain, ours = (1000 * statistics.median(each) / len(inputs[1:]) for each in zip(*rounds, strict=True))
        table.append([name, plain, ours, plain / ours])
    print_table([torch.cuda.get_device_name(), "Plain, ms an input", "Ours", "Speed-up"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default=SMALL)
    torch.manual_seed(0)
    for part in (agreement, speed):
        part(AutoTokenizer.from_pretrained(parser.parse_args().tokenizer))
