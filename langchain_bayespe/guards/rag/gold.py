"""Judging an answer by gold answers."""

import inspect
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from langchain_bayespe.claims.passages import THOUSANDS, UNSPACED
from langchain_bayespe.claims.splitting import split_answer
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guards.rag.questions import answer_in
from langchain_bayespe.running.lists import as_list

Judge = Callable[[Any, Any], bool]
"""From a question as it was passed, and the guard's answer, to whether that is right."""

_ARTICLES = {"a", "an", "the"}
_SIGNS = "-.,+#%$€£¥₹"
_TOKEN = re.compile(
    r"(?:(?<!\S)-)?\d+(?:[.,]\d+)*|[零一二两三四五六七八九十百千万亿]+"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty[- ](?:one|two|three|four|five|six|seven|eight|nine)\b"
    rf"|[%$€£¥₹{UNSPACED}]|[^{_SIGNS}\s\d{UNSPACED}]+[+#]*"
)


def judges(truths: Any, questions: int) -> list[Judge]:
    """One for each question, from a function or from gold answers."""
    if callable(truths):
        if inspect.iscoroutinefunction(truths):
            raise ConfigurationError("is_right must be a plain function from a question and an answer to a boolean.")
        return [partial(_checked, truths)] * questions
    if len(truths := as_list(truths)) != questions:
        raise InputError(
            f"There are {questions} questions but {len(truths)} gold answers. Give None where there is none."
        )
    return [partial(_holds_any, _gold_answers(each)) for each in truths]


def _gold_answers(given: Any) -> list[str]:
    if isinstance(given, bool | np.bool_):
        raise ConfigurationError("is_right takes a function, or each question's gold answers as text; got booleans.")
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known = (each for each in listed if each is not None and not (isinstance(each, float) and math.isnan(each)))
    return [normal for each in known if (normal := _as_gold(each)).strip()]


def _holds_any(gold_answers: list[str], question: Any, answer: Any) -> bool:
    text, spans = split_answer(answer_in(answer))
    if any(span.field for span in spans):  # A field's name is no part of the answer.
        text = "\n".join(text[span.stated_from : span.end] for span in spans)
    stated = _phrase(_tokens(text))
    return any(gold in stated for gold in gold_answers)


def _as_gold(given: Any) -> str:
    # A data frame turns a column of whole numbers with gaps into floats.
    found = _tokens(str(int(given) if isinstance(given, float) and given.is_integer() else given))
    return _phrase(found[1:] if len(found) > 1 and found[0] in _ARTICLES else found)


def _phrase(found: list[str]) -> str:
    return f" {' '.join(found)} "


def _tokens(text: str) -> list[str]:
    """Whole words and numbers, without case or accents. Signs that change a meaning stay: -5, $5, 5%, C++."""
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold().replace("\u2212", "-")
    kept = "".join(each if each in _SIGNS or unicodedata.category(each)[0] in "LMN" else " " for each in text)
    return [re.sub(r"(?<=[a-z])[- ]", "", each) for each in _TOKEN.findall(THOUSANDS.sub("", kept))]


def _checked(is_right: Judge, question: Any, answer: Any) -> bool:
    verdict = is_right(question, answer)
    if not isinstance(verdict, bool | np.bool_):
        raise ConfigurationError(f"is_right must return True or False; it returned {verdict!r:.80}.")
    return bool(verdict)
