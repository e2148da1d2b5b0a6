"""What a back end is asked."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Prompt:
    """A conversation that ends where the model should name a label."""

    turns: tuple[str, ...]
    """User and assistant turns in alternation, the first and the last being the user's."""

    prefill: str
    """How the model's reply starts, such as `Answer:`."""

    fixed_chars: int = 0
    """How much of the last turn is the same for every input, and so is worth caching."""

    input: str = ""
    """The text being classified, as it stands in the last turn."""

    place: tuple[int, int] = (0, 1)
    """Its index among the ensemble's prompts, and their number, where they share out the labels to recover."""

    with_features: bool = False
    """Whether members learn from its reading's hidden states or top tokens."""

    spans: tuple[tuple[int, int], ...] = ()
    """Stretches of the prefill whose likelihood is wanted, in place of a label."""

    @property
    def messages(self) -> list[dict[str, str]]:
        """The turns as chat messages, without the prefill."""
        return [
            {"role": "assistant" if position % 2 else "user", "content": turn}
            for position, turn in enumerate(self.turns)
        ]

    @property
    def closed_messages(self) -> list[dict[str, str]]:
        """The turns for a model that can't be given the start of its reply: the user says it instead."""
        messages = self.messages
        for message in messages:
            if message["role"] == "user":
                message["content"] += f"\n\nReply with the option alone.\n{self.prefill}"
            else:
                message["content"] = message["content"].removeprefix(self.prefill).strip(' "')
        return messages

    @property
    def label_lead(self) -> str:
        """What stands between the prefill and a label: a space after a colon, nothing after a quote."""
        return " " if self.prefill.endswith(":") else ""

    @property
    def text(self) -> str:
        """The prompt for a reader, or for a model that has no chat template."""
        return "\n\n".join((*self.turns, self.prefill))
