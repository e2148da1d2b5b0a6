"""What a fit learns from beside the prompts. Each module here that defines a `Member` adds one."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from langchain_bayespe.ensemble.members.base import Member, PromptedMember, Resources, TextMember
from langchain_bayespe.errors import ConfigurationError, argument

PROMPTS = "prompts"


def members_at_hand(resources: Resources, wanted: Sequence[str] | None) -> dict[str, Member]:
    """The wanted members beside the prompts, by name; by default all that these resources allow."""
    kinds = _kinds()
    members = {name: member for name, kind in kinds.items() if (member := kind.at_hand(resources))}
    for name in wanted or ():
        if name not in (PROMPTS, *kinds):
            raise ConfigurationError(f"{argument('members')} takes {[PROMPTS, *kinds]}; got {name!r}.")
        if name not in members and (name != PROMPTS or resources.backend is None):
            needs = "a model" if name == PROMPTS else kinds[name].needs
            raise ConfigurationError(
                f"The member {name!r} needs {needs}. Pass that, or leave it out of {argument('members')}."
            )
    return {name: member for name, member in members.items() if wanted is None or name in wanted}


@cache
def _kinds() -> dict[str, type[Member]]:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    kinds: list[type[Member]] = [*TextMember.__subclasses__(), *PromptedMember.__subclasses__()]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: kind.name)}
