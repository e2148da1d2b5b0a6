"""The local back end against a plain loop over prompts, and against this machine's matrix-multiply rate.

    python -m benchmarks.local_speed [--data FOLDER]

Each case starts with an empty cache and goes through `Transformers.read`, tokenising included.
"""

import argparse
import asyncio
import json
import math
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.tasks import timed
from langchain_bayespe.backends.local import Transformers
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.prompts.prompt import Prompt

Clock = Callable[[], float]

LABELS = ("positive", "negative")
QUESTION = "Is this film review positive or negative?\n\nReview: "
WORDS = "the a this film story cast ending is was never too and but with dull warm clever slow funny loud thin long"
ROUNDS = 2


def reviews(count: int, data: Path | None) -> list[str]:
    if data:
        return [json.loads(line)["text"] for line in (data / "sst2.jsonl").read_text().splitlines()[:count]]
    draw = random.Random(0)
    return [" ".join(draw.choices(WORDS.split(), k=draw.randint(22, 48))) + "." for _ in range(count)]


def demonstrations(tokenizer: Any, texts: list[str], prefix_tokens: int) -> tuple[str, ...]:
    """Enough worked examples to make what comes before the input this long."""
    turns: tuple[str, ...] = ()
    for number, text in enumerate(texts):
        if len(tokenize(tokenizer, Prompt((*turns, QUESTION), ""))) >= prefix_tokens:
            break
        turns += (QUESTION + text, f"Answer: {LABELS[number % 2]}")
    return turns


def tokenize(tokenizer: Any, prompt: Prompt) -> list[int]:
    text = tokenizer.apply_chat_template(prompt.messages, tokenize=False, add_generation_prompt=True)
    return list(tokenizer.encode(text + prompt.prefill, add_special_tokens=False))


@torch.inference_mode()
def plain_loop(model: Any, tokenizer: Any, prompts: list[Prompt]) -> list[list[float]]:
    """One forward pass for each prompt; a label's probability is that of its one-token spellings."""
    cases = [
        [space + text for space in ("", " ") for text in (label, label.title(), label.upper())] for label in LABELS
    ]
    encoded = [tokenizer(texts, add_special_tokens=False)["input_ids"] for texts in cases]
    spellings = [[tokens[0] for tokens in label if len(tokens) == 1] for label in encoded]
    results = []
    for prompt in prompts:
        logits = model(torch.tensor([tokenize(tokenizer, prompt)])).logits[0, -1]
        probabilities = logits.float().softmax(-1)
        results.append([float(probabilities[tokens].sum()) for tokens in spellings])
    return results


def read_all(backend: Transformers, prompts: list[Prompt]) -> list[Reading]:
    async def read() -> list[Reading]:
        return await asyncio.gather(*(backend.read(prompt, LABELS) for prompt in prompts))

    return asyncio.run(read())


def distinct_tokens(tokenizer: Any, prompts: list[Prompt]) -> int:
    """The tokens left to compute when every common prefix is computed once."""
    nodes: dict[tuple[int, int], int] = {}
    for prompt in prompts:
        node = -1
        for token in tokenize(tokenizer, prompt):
            node = nodes.setdefault((node, token), len(nodes))
    return len(nodes)


def matrix_rate(clock: Clock, dtype: torch.dtype) -> float:
    """FLOP/s on large square matrices."""
    matrix = torch.randn(2048, 2048).to(dtype)
    seconds = statistics.median(timed(torch.nn.functional.linear, matrix, matrix, clock=clock)[1] for _ in range(5))
    return 2 * 2048**3 / seconds


def measure(clock: Clock, model: Any, tokenizer: Any, prompts: list[Prompt], plain_count: int) -> list[float]:
    """One round: tokens an input, ms an input (plain, ours), GFLOP/s (ours, matrix), largest difference."""
    backend = Transformers(model.name_or_path, dtype=model.dtype, device="cpu")
    read_all(backend, [Prompt(("Warm up.",), "Answer:")])
    expected, plain_seconds = timed(plain_loop, model, tokenizer, prompts[:plain_count], clock=clock)
    readings, seconds = timed(read_all, backend, prompts, clock=clock)
    difference = max(
        abs(math.exp(score) - probability)
        for reading, probabilities in zip(readings, expected, strict=False)
        for score, probability in zip(reading.scores, probabilities, strict=True)
    )
    # Only products with weights count as work. Attention, which grows with the prefix, counts as overhead.
    tokens = distinct_tokens(tokenizer, prompts)
    body, head = model.num_parameters(exclude_embeddings=True), model.get_output_embeddings().weight.numel()
    flops = 2 * (body * tokens + head * len(prompts))
    times = [1e3 * plain_seconds / plain_count, 1e3 * seconds / len(prompts)]
    return [
        tokens / len(prompts),
        *times,
        flops / seconds / 1e9,
        matrix_rate(clock, model.dtype) / 1e9,
        difference,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--data", type=Path, help="a folder with sst2.jsonl; by default, made-up text")
    parser.add_argument("--dtypes", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument("--inputs", type=int, default=64, help="the plain loop gets a sample of them")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    texts = reviews(options.inputs + 30, options.data)
    print(f"{options.model}, CPU, {torch.get_num_threads()} threads, means of {ROUNDS} rounds\n")
    print("| dtype | Prefix | New tokens | Plain, ms | Ours, ms | Speed-up | Of matrix rate | Largest difference |")
    print("|---" * 8 + "|")
    for dtype in options.dtypes:
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype)
        plain_loop(model, tokenizer, [Prompt(("Warm up.",), "Answer:")])
        for name, prefix_tokens, plain_count in (("zero-shot", 0, 8), ("400 tokens", 400, 2)):
            turns = demonstrations(tokenizer, texts[options.inputs :], prefix_tokens)
            prompts = [Prompt((*turns, QUESTION + text), "Answer:", len(QUESTION)) for text in texts[: options.inputs]]
            rounds = [measure(clock, model, tokenizer, prompts, plain_count) for _ in range(ROUNDS)]
            tokens, plain, ours, rate, peak, difference = map(statistics.mean, zip(*rounds, strict=True))
            print(
                f"| {dtype} | {name} | {tokens:.0f} | {plain:.0f} | {ours:.1f} | {plain / ours:.1f}x "
                f"| {rate / peak:.0%} of {peak:.0f} GFLOP/s | {difference:.1e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
