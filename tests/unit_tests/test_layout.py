import re
from pathlib import Path

import langchain_bayespe

LAYERS = [
    *(
        "samples",
        "errors",
        "values",
        "extras",
        "display",
        "running",
        "stats",
        "task",
        "prompts",
        "backends",
        "ensemble",
        "storage",
        "tables",
    ),
    *(
        "guarantee",
        "router",
        "settings",
        "classifier",
        "estimator",
        "learner",
        "claims",
        "tagger",
        "guards",
        "evaluation",
        "review",
        "cli",
        "__init__",
    ),
]


def test_each_layer_imports_only_from_those_before_it():
    package = Path(langchain_bayespe.__file__).parent
    upward = [
        (path.name, imported)
        for path in package.rglob("*.py")
        for imported in re.findall(r"from langchain_bayespe\.(\w+)", path.read_text(encoding="utf-8"))
        if LAYERS.index(imported) > LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
    ]
    assert upward == []
