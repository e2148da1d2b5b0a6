"""The commands and their options."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

KEY_VARIABLE = "BAYESPE_API_KEY"
METHODS = ("calibrated", "paper", "uniform", "best", "mixture", "ridge")
STRATEGIES = ("random", "t-fair", "g-fair", "diverse", "similar")

SERVERS = ("vllm", "sglang", "llamacpp", "tgi", "ollama", "openai")

_DATA = "a CSV, TSV, JSON Lines, Parquet or Excel file, or - for standard input"
_FILE = "a classifier saved by bayespe fit"


def parse(argv: Sequence[str] | None) -> Namespace:
    """The command's name and options. Bad ones end the program with a usage message."""
    parser = ArgumentParser(prog="bayespe", description="From a labelled spreadsheet to a calibrated classifier.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, summary in (
        ("demo", _demo, "fit a small local model on sample tickets, certify it, and show its answers"),
        ("check", _model, "say what a model or server supports, and what to change"),
        ("label", _label, "hand out the rows to label next as a spreadsheet, and say what the labels so far allow"),
        ("fit", _fit, "fit a classifier on labelled rows, and save it"),
        ("predict", _predict, "classify rows with a saved classifier, and write them as CSV"),
        ("evaluate", _evaluate, "cross-validate an instruction, or test a saved classifier against its certificate"),
        ("compare", _compare, "say whether a new classifier is better than an old one"),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
    name, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if name in commands.choices:  # Only a command's own parser lets options stand between FILE and DATA.
        return commands.choices[name].parse_intermixed_args(rest, Namespace(command=name))
    return parser.parse_args(argv)


def _demo(parser: ArgumentParser) -> None:
    _model(parser, default="local:HuggingFaceTB/SmolLM2-360M-Instruct")
    _embeddings(parser)


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="where to save the classifier")
    parser.add_argument("--unlabelled", metavar="DATA", help="more rows, with the same text columns, to learn from")
    parser.add_argument(
        "--queue", metavar="FILE", type=Path, help="keep the rows in this review queue, for later versions"
    )
    _classifier(parser)
    _scoring(parser)
    _reading(parser, labelled=True)


def _predict(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help=_FILE)
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument("--out", metavar="FILE", type=Path, help="write here; an unfinished file is resumed")
    parser.add_argument("--probabilities", action="store_true", help="add a column for each label's probability")
    parser.add_argument(
        "--queue", metavar="FILE", type=Path, help="put abstentions and a random share in this review queue"
    )
    parser.add_argument("--review-share", metavar="SHARE", type=_share, default=0.05, help="that share (default: 5%%)")
    _scoring(parser)
    _reading(parser, labelled=False)


def _evaluate(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, nargs="?", help=f"{_FILE}; or else give --instruction")
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument("--report", metavar="FILE.html", type=Path, help="also write a report with charts")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _classifier(parser)
    _scoring(parser)
    _reading(parser, labelled=True)


def _label(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file of rows without labels, or a review queue")
    parser.add_argument("--max-error", metavar="SHARE", type=_share, help="the error rate to certify: 0.05 or 5%%")
    parser.add_argument(
        "--labels", metavar="LABEL,...", type=_names, help="for the drop-down (default: those filled in)"
    )
    parser.add_argument("--instruction", metavar="TEXT", action="append", help="the question, for a --model")
    parser.add_argument("--rows", metavar="N", type=_count, default=50, help="how many to hand out (default: 50)")
    parser.add_argument("--to-label", metavar="FILE", type=Path, help="the .xlsx or .csv sheet (default: beside DATA)")
    parser.add_argument(
        "--classifier", dest="file", metavar="FILE", type=Path, help="for a queue: the version to improve on"
    )
    parser.add_argument(
        "--out", metavar="FILE", type=Path, help="where to save a certified classifier (default: beside DATA)"
    )
    _scoring(parser, default="none")
    _reading(parser, labelled=False).add_argument(
        "--group-column", metavar="NAME", help="each row's thread or customer"
    )


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help=_FILE)
    parser.add_argument("file", metavar="NEW", type=Path, help="another")
    parser.add_argument("data", metavar="DATA", help=f"labelled rows that neither was fitted on: {_DATA}")
    parser.add_argument("--old-model", metavar="SPEC", help="OLD's model, where it is not --model")
    parser.add_argument(
        "--error-cost",
        metavar="N",
        type=float,
        default=4,
        help="right answers that one wrong one outweighs (default: 4)",
    )
    parser.add_argument(
        "--require-better", action="store_true", help="exit with 1 unless NEW is better, and not only if it is worse"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every answer that changed")
    _scoring(parser)
    _reading(parser, labelled=True)


def _classifier(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the classifier").add_argument
    add("--instruction", metavar="TEXT", action="append", help="the question; may be repeated")
    add("--describe", metavar="LABEL=TEXT", action="append", type=_pair, help="what a label means; may be repeated")
    add("--max-error", metavar="SHARE", type=_share, help="certify this error rate of accepted answers: 0.05 or 5%%")
    add("--min-confidence", metavar="SHARE", type=_share, help="abstain below this confidence")
    add("--abstain-on", metavar="LABEL", action="append", help="a label that is never accepted; may be repeated")
    add("--members", metavar="NAME,...", type=_names, help="what to learn from (default: all that is at hand)")
    add("--tags", action="store_const", const=True, help="a row has any number of labels")
    add("--errors", choices=("exact", "missed"), help="with --tags, certify the exact set (default) or missed labels")
    add("--ordered", action="store_const", const=True, help="the labels are numbers on a scale")
    add("--scale", metavar="LABEL,...", type=_names, help="the labels are a scale in this order")
    add("--tolerance", metavar="N", type=_count, help="the steps by which an answer on a scale may be off")
    add("--method", choices=METHODS, help="how the prompts are combined (default: calibrated)")
    add("--max-prompts", metavar="N", type=_count, help="the most prompts to ask about one row")
    add("--class-prior", metavar="LABEL=SHARE,...", type=_shares, help="the label mix of real traffic")
    add("--examples", metavar="K", type=_count, help="show K solved rows in each prompt")
    add("--strategy", choices=STRATEGIES, help="how those rows are chosen (default: random)")
    add("--paraphrases", metavar="N", type=_count, help="have the model reword the instruction N times")


def _scoring(parser: ArgumentParser, default: str | None = None) -> None:
    _model(parser, default)
    _embeddings(parser)
    parser.add_argument("--cache", metavar="FILE", type=Path, help="keep the model's scores in this SQLite file")


def _embeddings(parser: ArgumentParser) -> None:
    parser.add_argument("--embeddings", metavar="NAME", help="a sentence-transformers model, as one more member")


def _model(parser: ArgumentParser, default: str | None = None) -> None:
    add = parser.add_argument_group("the model", f"A server's key is read from {KEY_VARIABLE}.").add_argument
    add(
        "--model",
        metavar="SPEC",
        required=not default,
        default=default,
        help="tgi:URL, openai:URL, ollama:NAME, local:NAME or none",
    )
    add("--model-name", metavar="NAME", help="which model of an openai:URL or ollama:URL server")
    add("--server", choices=SERVERS, help="what is behind an openai: proxy")
    add("--chat-template", metavar="FILE", help="a tgi: model's Jinja template, or none for a base model")
    add("--header", metavar="NAME=VALUE", action="append", type=_pair, help="sent to a server; may be repeated")
    add("--extra-body", metavar="JSON", type=_fields, help="more fields for each request to a server")
    add("--timeout", metavar="SECONDS", type=float, help="for one attempt at a request (default: 30)")
    add("--deadline", metavar="SECONDS", type=float, help="for a request with its retries (default: four timeouts)")
    add("--dtype", help="a local: model's precision: float32, bfloat16 or float16")
    add("--device", help="a local: model's device, such as cpu, cuda or mps")


def _reading(parser: ArgumentParser, *, labelled: bool) -> Any:
    add = (
        group := parser.add_argument_group("reading DATA", "Needed only where the file leaves a doubt.")
    ).add_argument
    add("--text-column", metavar="NAME", action="append", help="the text; repeat it for several named fields")
    if labelled:
        add("--label-column", metavar="NAME", help="the true labels")
        add("--group-column", metavar="NAME", help="each row's thread or customer, whose rows count as one draw")
    add("--sheet", metavar="NAME", help="which sheet of a workbook")
    add("--header-row", metavar="N", type=_row, help="the row that names the columns; 0 if none does")
    add("--encoding", metavar="NAME", help="such as utf-8 or windows-1252")
    add("--delimiter", metavar="CHAR", type=_delimiter, help="what separates cells: a character, or tab")
    return group


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a share. Write one like 0.05 or 5%.")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _shares(text: str) -> dict[str, float]:
    return {label: _share(share) for label, share in map(_pair, text.split(","))}


def _pair(text: str) -> tuple[str, str]:
    label, _, value = text.partition("=")
    if not (label.strip() and value.strip()):
        raise ArgumentTypeError(f"{text!r} needs a name, then =, then its value.")
    return label.strip(), value.strip()


def _fields(text: str) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise ArgumentTypeError(f"{text!r} is not a JSON object.")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more.")
    return int(text)


def _row(text: str) -> int:
    return 0 if text == "0" else _count(text)


def _delimiter(text: str) -> str:
    if text in ("tab", r"\t"):
        return "\t"
    if len(text) != 1 or text in '"\r\n':
        raise ArgumentTypeError(f"{text!r} can't separate cells. Give one character, or tab.")
    return text
