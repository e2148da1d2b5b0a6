"""One answer to check."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from langchain_bayespe.claims.passages import Passages
from langchain_bayespe.claims.splitting import Span, split_answer
from langchain_bayespe.errors import InputError, InputTooLongError
from langchain_bayespe.task.inputs import MAX_CHARS, is_blank, to_text

MAX_CLAIMS = 1000


@dataclass(frozen=True)
class Case:
    question: str
    """Empty where there is none, as for a summary."""

    passages: Passages
    answer: str
    spans: list[Span]

    @classmethod
    def parse(cls, given: Any) -> Self:
        if not isinstance(given, Mapping) or not {"context", "answer"} <= given.keys():
            raise InputError('A claim check takes a mapping with the keys "question", "context" and "answer".')
        question = given.get("question")
        case = cls(
            "" if is_blank(question) else to_text(question), Passages(given["context"]), *split_answer(given["answer"])
        )
        if not case.passages.given or not case.spans:
            empty = "answer" if case.passages.given else "context"
            raise InputError(f"The {empty} is empty, so there is nothing to check. Filter such inputs out first.")
        if len(case.passages.text) + len(case.answer) > MAX_CHARS or len(case.spans) > MAX_CLAIMS:
            raise InputTooLongError(
                f"The limits are {MAX_CHARS:,} characters and {MAX_CLAIMS:,} claims. Split the input."
            )
        return case

    @property
    def claims(self) -> list[str]:
        return [self.answer[span.start : span.end] for span in self.spans]

    @property
    def statements(self) -> list[str]:
        """The claims without their fields' names."""
        return [self.answer[span.stated_from : span.end] for span in self.spans]

    def fields(self, context: str, answer: str = "") -> dict[str, str]:
        """As a prompt shows them. The context is first, so that all prompts share it."""
        return {
            name: text
            for name, text in {"context": context, "question": self.question, "answer": answer}.items()
            if text
        }
