"""What people call their columns. Each list holds tiers: a name in an earlier one wins."""

import unicodedata

TEXT_NAMES = (
    ("text",),
    ("message", "content", "body", "input", "sentence", "utterance", "review", "tweet"),
    ("description", "comment", "question", "query", "feedback"),
)
LABEL_NAMES = (
    ("label", "labels"),
    ("category", "class", "target", "intent", "sentiment", "topic", "team", "choices", "tags"),
)
FIELD_NAMES = (
    ("premise", "hypothesis"),
    ("question", "context"),
    ("question", "passage"),
    ("sentence1", "sentence2"),
    ("subject", "body"),
    ("title", "body"),
)
USUAL_NAMES = frozenset().union(*TEXT_NAMES, *LABEL_NAMES, *FIELD_NAMES)


def name_key(name: str) -> str:
    """What all ways to type a name have in common."""
    return "".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).casefold()
