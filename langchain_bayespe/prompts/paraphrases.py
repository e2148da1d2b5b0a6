"""Instructions written by a language model: paraphrases, and proposals from examples."""

import random
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from difflib import SequenceMatcher
from typing import Any

from langchain_core.language_models import BaseLanguageModel, LanguageModelLike

from langchain_bayespe.errors import ConfigurationError, ModelError
from langchain_bayespe.task.labels import Label
from langchain_bayespe.task.rows import Rows

_MAX_INSTRUCTIONS = 100
_TRIES_EACH = 3
_NEAR_COPY = 0.93
_SHOWN_EXAMPLES = 5
# A model at temperature 0 gives a new reply only to a new request.
_STYLES = (
    "",
    " Use other words.",
    " Make it a question.",
    " Make it a command.",
    " Keep it short.",
    " Be formal.",
)

_ORNAMENT = re.compile(
    r"^[\s>*#\u2022-]*(\d+[.)]\s*)?(\**[\w ]*(instruction|paraphrase|version|rewrite|wording|command|question)s?\**:)?",
    re.I,
)
_CHATTER = re.compile(
    r"^(sure|certainly|of course|okay|ok|here|sorry|as an ai|i('m| am| can| cannot| hope| apolog)|let me|note)\b"
    r"|\b(would you like|do you (want|need)|anything else|(can|shall|should) i)\b|original instruction|:$|^```",
    re.I,
)
_ABOUT_REWORDING = re.compile(r"rephras|paraphras|reword|rewrit|same meaning", re.I)
_SUBJECT = re.compile(r"(i|it|the|this|these|that)\b", re.I)
_COMMON_WORDS = {"this", "that", "what", "does", "with"}
_NEGATION = re.compile(r"\b(not|never|cannot|except|opposite|least)\b|n't", re.I)
_ASKS_FOR_A_CHOICE = re.compile(
    r"\b(this|these|it|here|following|above|below|text|message|input|request)s?\b.*\?"
    r"|\b(classif|categori|choose|decide|determine|identif|assign|route|select|label|pick|sort|whether|which)",
    re.I,
)


def paraphrase(
    llm: LanguageModelLike, instructions: Sequence[str], labels: Sequence[Label], count: int, seed: int
) -> list[str]:
    """New wordings of the instructions, each asked for with all earlier ones in view."""

    def request(attempt: int, found: list[str]) -> str:
        taken = "".join(f"\n- {each}" for each in (*instructions[1:], *found))
        style = _STYLES[(seed + attempt) % len(_STYLES)]
        # A small model answers an instruction that comes last, instead of rewording it.
        return (
            f'I ask a classifier this about each text that it gets: "{instructions[0]}"\n\n'
            + (f"These wordings are taken:{taken}\n\n" if taken else "")
            + f"Write a different way to ask it the same thing.{style} Reply with the new wording alone."
        )

    def keeps_task(text: str) -> bool:
        original = instructions[0]
        return (
            _is_about(text, instructions, labels)
            and bool(_NEGATION.search(text)) == bool(_NEGATION.search(original))
            and _named(text, labels) >= _named(original, labels)
            and (_is_statement(original) or not _is_statement(text))
        )

    return _collect(llm, request, keeps_task, instructions, count, seed)


def propose(
    llm: LanguageModelLike,
    instructions: Sequence[str],
    labels: Sequence[Label],
    rows: Rows,
    count: int,
    seed: int,
) -> list[str]:
    """Guesses at the instruction behind a few labelled rows (automatic prompt engineering)."""
    rng = random.Random(seed)

    def request(attempt: int, found: list[str]) -> str:
        shown = rng.sample(range(len(rows.texts)), min(_SHOWN_EXAMPLES, len(rows.texts)))
        pairs = "\n\n".join(
            f"Input: {rows.texts[row][:600]}\nOutput: {labels[rows.targets[row]].words}" for row in shown
        )
        return (
            f"Someone followed one instruction to turn each input into its output.\n\n{pairs}\n\n"
            "Write that instruction, as one sentence that would suit any such input. Reply with the sentence alone."
        )

    return _collect(llm, request, lambda text: _is_about(text, instructions, labels), instructions, count, seed)


def _collect(
    llm: LanguageModelLike,
    request: Callable[[int, list[str]], str],
    suits: Callable[[str], bool],
    known: Sequence[str],
    count: int,
    seed: int,
) -> list[str]:
    if not hasattr(llm, "invoke"):
        raise ConfigurationError(f"llm must be a LangChain model that writes text; got a {type(llm).__name__}.")
    if count not in range(1, _MAX_INSTRUCTIONS + 1):
        raise ConfigurationError(f"Ask for 1 to {_MAX_INSTRUCTIONS} instructions; got {count!r}.")
    found: list[str] = []
    for attempt in range(_TRIES_EACH * int(count)):
        asked = request(attempt, found)
        reply = _seeded_reply(llm, asked, seed * 1000 + attempt)
        lines = (line for line in _lines(reply, asked) if suits(line) and not _is_copy(line, (*known, *found)))
        if line := next(lines, None):
            found.append(line)
        if len(found) == count:
            return found
    if not found:
        raise ModelError(f"The model wrote no usable instruction. It last said {reply[-300:]!r}. Try a stronger one.")
    warnings.warn(f"The model wrote only {len(found)} usable instructions of the {count} wanted.", stacklevel=4)
    return found


def _seeded_reply(llm: Any, request: str, seed: int) -> str:
    if isinstance(llm, BaseLanguageModel) and "seed" in type(llm).model_fields:
        llm = llm.model_copy(update={"seed": seed})
    # A local model samples from torch's global generator, which is put back afterwards.
    torch = sys.modules.get("torch")
    with torch.random.fork_rng() if torch else nullcontext():
        if torch:
            torch.manual_seed(seed)
        reply = llm.invoke(request)
    return str(getattr(reply, "text", reply))


def _lines(reply: str, request: str) -> list[str]:
    """The lines of a reply that could be an instruction. Local pipelines echo the request first."""
    answer = re.sub(r"(?s)^.*</think>|<\|[^|]*\|>\w*", "\n", reply.rpartition(request)[2])
    answer = re.sub(r"(?im)^(sure|certainly|of course|okay|here)\b[^:\n]*:", "", answer)
    answer = re.sub(r"(?im)^[^:\n]*\bask the classifier\b[^:\n]*:", "", answer)
    lines = (_ORNAMENT.sub("", line).strip(" *\"'`\u201c\u201d") for line in answer.splitlines())
    return [line for line in lines if line and not _CHATTER.search(line)]


def _is_copy(text: str, others: Sequence[str]) -> bool:
    return any(SequenceMatcher(None, _words(text), _words(other)).ratio() >= _NEAR_COPY for other in others)


def _is_about(text: str, instructions: Sequence[str], labels: Sequence[Label]) -> bool:
    """Whether the text could set the same task: of a like length, on its subject, and giving no answer away."""
    known = " ".join(instructions)
    if not 10 <= len(text) <= 3 * len(instructions[0]) + 120:
        return False
    if _ABOUT_REWORDING.search(text) and not _ABOUT_REWORDING.search(known):
        return False
    added = _named(text, labels) - _named(known, labels)
    stems = [{word[:5] for word in _words(each).split() if len(word) > 3} - _COMMON_WORDS for each in (text, known)]
    on_subject = bool(stems[0] & stems[1] or _ASKS_FOR_A_CHOICE.search(text)) or not known.isascii()
    return len(_named(text, labels)) == len(labels) or (on_subject and not added)


def _is_statement(text: str) -> bool:
    """Whether it tells something, as an answer to the instruction would, and asks for nothing."""
    return bool(_SUBJECT.match(text)) and "?" not in text and not _ASKS_FOR_A_CHOICE.search(text)


def _named(text: str, labels: Sequence[Label]) -> set[str]:
    return {label.words for label in labels if f" {_words(label.words)} " in f" {_words(text)} "}


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
