"""Runs each page's Python examples in order, on fakes. The tutorials run on real models, with the other examples."""

import ast
import inspect
import re
import runpy
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda

import langchain_bayespe
from langchain_bayespe import FakeModel
from tests.support import TEAMS, WordEmbeddings, classifier, examples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


REWORDED = [f"Pick team number {'I' * n * 4}." for n in range(1, 9)]
RUN_ON_FAKES = [page for page in PAGES if examples(page) and not re.search("tutorial|api", page.name)]
REFERENCE = runpy.run_path(str(ROOT / "docs/reference.py"))


class KnowsTheTickets(FakeModel):
    """Right about the sample tickets, and in favour of the first label for anything else."""

    async def read(self, prompt, labels):
        known = self.answers if set(labels) == set(TEAMS) else {}
        return await FakeModel(lambda text: known.get(text, labels[0])).read(prompt, labels)


@pytest.mark.parametrize("page", RUN_ON_FAKES, ids=lambda page: page.name)
def test_the_examples_run(page, tickets, tmp_path, monkeypatch):
    texts, labels = tickets
    model = KnowsTheTickets(dict(zip(texts, labels, strict=True)))
    monkeypatch.chdir(tmp_path)
    if page.name != "models.md":
        for backend in ("TGI", "Transformers"):
            monkeypatch.setattr(langchain_bayespe, backend, lambda *_, **__: model)
    names = {
        "model": model,
        "embeddings": WordEmbeddings(),
        "texts": texts[: 300 if page.name.startswith("tags") else 50],
        "labels": labels[: 300 if page.name.startswith("tags") else 50],
        "new_texts": texts[350:],
        "new_labels": labels[350:],
        "other_texts": texts[50:350],
        "other_labels": labels[50:350],
        "triage": classifier(model).fit(texts[:50], labels[:50]),
        "scores": classifier(model).label_scores(texts[:100]),
        "y": [TEAMS.index(label) for label in labels[:100]],
        "retriever": RunnableLambda(lambda _: [Document("Refunds take five days.")]),
        "questions": [f"How long does order {number} take?" for number in range(300)],
        "gold_answers": ["five days"] * 300,
        "llm": FakeListChatModel(responses=["Refunds take five days."] if page.name == "rag.md" else REWORDED),
        **dict.fromkeys(
            ["small_llm", "large_llm"],
            FakeListChatModel(responses=REWORDED),
        ),
        **dict.fromkeys(["billing_chain", "support_chain", "sales_chain", "human_queue"], RunnableLambda(str)),
    }
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path


def test_the_reference_is_made_from_the_docstrings_as_they_are():
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == REFERENCE["page"](), "Run python docs/reference.py."
    for example in examples(ROOT / "docs/api.md"):
        compile(example, "api.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def test_every_public_name_has_an_example_and_every_argument_a_description():
    for name, thing in REFERENCE["public"]().items():
        assert REFERENCE["is_error"](thing) or "Example:" in thing.__doc__, name
        for function in [thing] if inspect.isfunction(thing) else REFERENCE["methods"](thing).values():
            arguments = inspect.signature(function).parameters.keys() - {"self", "cls"}
            assert [each for each in arguments if f" {each}: " not in function.__doc__] == [], function
