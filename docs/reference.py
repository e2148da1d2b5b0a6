"""Writes api.md from the docstrings: `python docs/reference.py`."""

import inspect
import re
from pathlib import Path

import langchain_bayespe
from langchain_bayespe import BayesPEError, stats

INTRODUCTION = """# API reference

Everything here is imported from `langchain_bayespe`, and `help(name)` shows the same text. A method that several
classes share is described with the first of them. In the examples, `triage` is a classifier and `model` is
[a model](models.md), as in [the tutorial](tutorial.md).
"""


def public():
    """Each public name with its object, the classifier first and the errors last."""
    names = {name: getattr(langchain_bayespe, name) for name in dir(langchain_bayespe) if name != "stats"}
    ordered = sorted(names, key=lambda name: (name != "BayesPEClassifier", is_error(names[name]), name.lower()))
    names = {name: names[name] for name in ordered}
    names |= {f"stats.{name}": getattr(stats, name) for name in stats.__all__ if name not in ("metrics", "Method")}
    metrics = inspect.getmembers(stats.metrics, inspect.isfunction)
    own = (pair for pair in metrics if pair[1].__module__ == stats.metrics.__name__ and pair[0][0] != "_")
    return names | {f"stats.metrics.{name}": each for name, each in own}


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, BayesPEError)


def methods(thing):
    """Those that are meant for users, each of which has an example."""
    found = {}
    for base in thing.__mro__ if inspect.isclass(thing) else ():
        for name, each in vars(base).items() if base.__module__.startswith("langchain_bayespe") else ():
            each = each.__func__ if isinstance(each, classmethod) else each
            if name[0] != "_" and inspect.isfunction(each) and "Example:" in (each.__doc__ or ""):
                found.setdefault(name, each)
    return found


def call(name, thing):
    """How it is called, without annotations. Nothing for what users only receive."""
    if inspect.isclass(thing) and "Args:" not in thing.__doc__:
        return ""
    given = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in given if each.name not in ("self", "cls")]
    is_vague = inspect.isclass(thing) and any(each.kind == each.VAR_KEYWORD for each in parameters)
    return "" if is_vague else f"`{name}{inspect.Signature(parameters)}`\n\n"


def markdown(docstring):
    text, *sections = re.split(
        r"^(Example|Args|Attributes|Returns|Raises):\n", inspect.cleandoc(docstring), flags=re.MULTILINE
    )
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        body = re.sub(r"^    ", "", body, flags=re.MULTILINE).strip()
        if title in ("Args", "Attributes", "Raises"):
            body = re.sub(r"^(\w+): ", r"- `\1`: ", re.sub(r"\n    ", " ", body), flags=re.MULTILINE)
        text = text.rstrip() + "\n\n" + {"Example": "", "Returns": "**Returns** "}.get(title, f"**{title}**\n\n") + body
    return text.strip()


def page():
    parts, described = [INTRODUCTION], {}
    for name, thing in public().items():
        parts.append(f"## `{name}`\n\n{call(name, thing)}{markdown(thing.__doc__)}\n")
        own = methods(thing)
        if shared := [f"`{method}`" for method, each in own.items() if each in described]:
            parts.append(f"It also has {', '.join(shared)}.\n")
        for method, each in own.items():
            if described.setdefault(each, name) == name:
                parts.append(f"### `{name}.{method}`\n\n{call(method, each)}{markdown(each.__doc__)}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
