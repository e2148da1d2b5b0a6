"""Runs the Python examples of each page in order, with fakes in place of the servers that they name."""

import re
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda

import langchain_bayespe
from langchain_bayespe import FakeModel
from tests.support import TEAMS, WordEmbeddings, classifier

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


class KnowsTheTickets(FakeModel):
    """Right about the sample tickets, and in favour of the first label for anything else."""

    async def read(self, prompt, labels):
        known = self.answers if set(labels) == set(TEAMS) else {}
        return await FakeModel(lambda text: known.get(text, labels[0])).read(prompt, labels)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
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
        "texts": texts[:50],
        "labels": labels[:50],
        "other_texts": texts[50:350],
        "other_labels": labels[50:350],
        "triage": classifier(model).fit(texts[:50], labels[:50]),
        "scores": classifier(model).label_scores(texts[:100]),
        "y": [TEAMS.index(label) for label in labels[:100]],
        "retriever": RunnableLambda(lambda _: [Document("Refunds take five days.")]),
        "questions": [f"Question {number}?" for number in range(200)],
        **dict.fromkeys(
            ["llm", "small_llm", "large_llm"],
            FakeListChatModel(responses=[f"Pick team number {'I' * n * 4}." for n in range(1, 9)]),
        ),
        **dict.fromkeys(["billing_chain", "support_chain", "sales_chain", "human_queue"], RunnableLambda(str)),
    }
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in dir(langchain_bayespe) if f"`{name}" not in reference] == []
