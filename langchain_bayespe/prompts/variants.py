"""The prompts of an ensemble: each a wording, a label order and perhaps some examples."""

from collections.abc import Sequence
from typing import NamedTuple

from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.task.inputs import defuse, defuse_label
from langchain_bayespe.task.labels import Label, codes
from langchain_bayespe.task.task import Task
from langchain_bayespe.values import Value


class Example(Value):
    """A solved input to show in a prompt."""

    text: str
    label: int


class Variant(Value):
    """One prompt, written out in full so that a saved fit outlives changes to the built-in wordings."""

    before: str
    after: str
    prefill: str
    answers: tuple[str, ...]
    """What the model says for each label, in the labels' order."""

    def render(self, text: str, examples: Sequence[Example] = (), *, with_features: bool = False) -> Prompt:
        """The prompt for one input. Examples become earlier turns of the conversation."""
        turns: list[str] = []
        lead, close = ("", '"') if self.prefill.endswith('"') else (" ", "")
        before = self.before
        for example in examples:
            turns += (
                before + example.text + self.after,
                self.prefill + lead + self.answers[example.label] + close,
            )
            before = self.before.rpartition("\n")[2]  # The task is stated once.
        return Prompt(
            (*turns, before + text + self.after), self.prefill, len(before), text, with_features=with_features
        )


class _Wording(NamedTuple):
    before: str
    after: str = ""


# Text before the input is computed once for all inputs, so the wordings put little after it.
# Quotes around the input keep small models from continuing it.
_WORDINGS = (
    _Wording('{instruction}\nChoose from:{inline}\n\nText: "', '"'),
    _Wording('You are a careful classifier. {instruction}\nThe possible answers are:{inline}\n\n"', '"'),
    _Wording('Options:{listed}\n\nText: "', '"\n\n{instruction} Pick one option.'),
    _Wording('{instruction}\nAnswer with one of these options:{inline}\n\nInput: "', '"'),
    _Wording('Task: {instruction}\nReply with only the best label from this list:{listed}\n\nText: "', '"'),
)
_INPUT_FIRST_WORDINGS = (
    _Wording("", "\n\n{instruction}\nAnswer with one of these options:{inline}"),
    _Wording("", "\n\n{instruction}\nOptions:{listed}"),
    _Wording("", "\n\nRead the text above. {instruction}\nThe possible answers are:{inline}"),
    _Wording("", "\n\nReply with exactly one of:{listed}\n{instruction}"),
    _Wording("", "\n\nTask: {instruction}\nReply with only the best label from this list:{listed}"),
)


def count_variants(instructions: Sequence[str]) -> int:
    """Several instructions give a prompt each; one gives a prompt for each built-in wording."""
    return len(instructions) if len(instructions) > 1 else len(_WORDINGS)


def build_variants(
    instructions: Sequence[str], task: Task, *, input_first: bool, use_codes: bool
) -> tuple[Variant, ...]:
    """The ensemble's prompts. The first keeps the labels' order, and the others vary it."""
    wordings = _INPUT_FIRST_WORDINGS if input_first else _WORDINGS
    return tuple(
        _variant(
            wordings[number % len(wordings)],
            instructions[number % len(instructions)],
            task.labels,
            task.label_order(number),
            use_codes=use_codes,
        )
        for number in range(count_variants(instructions))
    )


def _variant(
    wording: _Wording, instruction: str, labels: Sequence[Label], order: list[int], *, use_codes: bool
) -> Variant:
    words = [defuse_label(label.words) for label in labels]
    answers = words
    if use_codes:
        answers = [code for _, code in sorted(zip(order, codes(words), strict=True))]
    options = [
        (f"{answers[index]}. " if use_codes else "")
        + words[index]
        + (f": {defuse(labels[index].description)}" if labels[index].description else "")
        for index in order
    ]
    if use_codes:
        kind = "number" if answers[0].isdigit() else "letter"
        listed = "".join(f"\n{option}" for option in options) + f"\nGive the option's {kind}."
    else:
        listed = "".join(f"\n- {option}" for option in options)
    fits_a_line = not use_codes and not any(label.description or "," in label.words for label in labels)
    parts = {
        "instruction": defuse(instruction),
        "listed": listed,
        "inline": f" {', '.join(options)}." if fits_a_line else listed,
    }
    # Tokenizers join a space only to Latin letters. After a quote, any label starts its own token.
    latin = all(answer[0].isascii() and answer[0].isalpha() for answer in answers)
    return Variant(
        before=wording.before.format(**parts),
        after=wording.after.format(**parts),
        prefill="Answer:" if latin else 'Answer: "',
        answers=tuple(answers),
    )
