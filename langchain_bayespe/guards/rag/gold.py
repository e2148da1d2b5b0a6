"""Judging an answer by gold answers."""

import inspect
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from langchain_bayespe.claims.passages import tokens
from langchain_bayespe.claims.splitting import split_answer
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guards.rag.questions import answer_in
from langchain_bayespe.running.lists import as_list

Judge = Callable[[Any, Any], bool]
"""From a question as it was passed, and the guard's answer, to whether that is right."""

_ARTICLES = {"a", "an", "the"}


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
    return [normal for each in known if (normal := _normal(str(each))).strip()]


def _holds_any(gold_answers: list[str], question: Any, answer: Any) -> bool:
    text = _normal(split_answer(answer_in(answer))[0])
    return any(gold in text for gold in gold_answers)


def _normal(text: str) -> str:
    """Whole words, whatever their case, accents and punctuation. Articles count only where there is nothing else."""
    found = tokens(re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)))
    return f" {' '.join([word for word in found if word not in _ARTICLES] or found)} "


def _checked(is_right: Judge, question: Any, answer: Any) -> bool:
    verdict = is_right(question, answer)
    if not isinstance(verdict, bool | np.bool_):
        raise ConfigurationError(f"is_right must return True or False; it returned {verdict!r:.80}.")
    return bool(verdict)
