"""What a fit learns from beside the prompts. Each module here that defines a `Member` adds one."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from langchain_bayespe.ensemble.members.base import Member, Resources


def members_at_hand(resources: Resources) -> dict[str, Member]:
    """Every member that these resources allow, by name."""
    return {kind.name: member for kind in _kinds() if (member := kind.at_hand(resources))}


@cache
def _kinds() -> list[type[Member]]:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return sorted(Member.__subclasses__(), key=lambda kind: kind.name)
