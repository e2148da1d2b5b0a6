"""A request, and the same request in tokens."""

from dataclasses import dataclass, field

from langchain_bayespe.backends.local.spellings import Spellings, Tokens
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.prompts.prompt import Prompt


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    """One call of `read`."""

    prompt: Prompt
    labels: tuple[str, ...]


Stem = Tokens | int
"""What the model has read when it is asked for a token: the start of a label, or a reply up to this place."""

Outcomes = dict[Request, Reading | Exception]


@dataclass(slots=True, eq=False)
class Query:
    """What to ask the model, and its answers so far. Answering may take several passes."""

    tokens: Tokens
    fixed_tokens: int
    """About how many of the tokens are the same for every input."""
    spellings: Spellings
    input_span: slice | None = None
    """Where the input stands among the tokens, if its hidden states are wanted."""
    reply: Tokens = ()
    """A reply whose likelihood is wanted. For a causal model it is all of `tokens`."""
    spans: list[range] = field(default_factory=list)
    """Where its stretches of interest stand in it."""
    hidden_states: bytes = b""
    logprobs: dict[Stem, list[float]] = field(default_factory=dict)
    """For each stem that has been read, the log-probabilities of the tokens that may follow it."""
    likeliest_token: int = 0
    likeliest_probability: float = 0.0

    @property
    def length(self) -> int:
        """The longest sequence that a causal model has to read."""
        return len(self.tokens) + self.spellings.depth

    @property
    def awaits_states(self) -> bool:
        return self.input_span is not None and not self.hidden_states

    @property
    def answered(self) -> bool:
        unread = self.unread_places() if self.spans else len(self.logprobs) < len(self.spellings.next_tokens)
        return not (unread or self.awaits_states)

    def next_tokens(self, stem: Stem) -> list[int]:
        return [self.reply[stem]] if isinstance(stem, int) else self.spellings.next_tokens[stem]

    def unread_places(self) -> list[int]:
        """The reply's tokens whose probability is still wanted."""
        return sorted({place for span in self.spans for place in span} - self.logprobs.keys())

    def unread_stems(self) -> list[Tokens]:
        """Each comes after the stems that it extends."""
        return [stem for stem in self.spellings.next_tokens if stem not in self.logprobs]

    def unread_branches(self) -> list[list[Tokens]]:
        """The unread stems, in runs that one sequence covers: the last of a run extends the others."""
        branches: list[list[Tokens]] = []
        for stem in self.unread_stems():
            if branches and stem[:-1] == branches[-1][-1]:
                branches[-1].append(stem)
            else:
                branches.append([stem])
        return branches
