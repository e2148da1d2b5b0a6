import html
import json
import os
import re
import shutil
import subprocess

import pytest

from langchain_bayespe import ConfigurationError, FakeModel, evaluate
from tests.support import classifier

ODD_LABELS = ["請求", "الفواتير", r"$\frac{1$", "<b>bold</b>", "a_very_long_label_" * 4]
LABELS = [*ODD_LABELS, *(f"intent {number}" for number in range(72))]
MARKUP = '<img src="missing.png" onerror="document.title = 1"> & 二重請求'

# Chromium has a minimum window width, so a frame stands in for a phone.
PHONE = """<iframe src="report.html" width="360" onload="
  const page = contentDocument;
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    active: page.querySelectorAll('script, link, b').length,
    headline: page.querySelector('h1').innerText,
    text: page.body.innerText,
  })"></iframe>"""


@pytest.fixture(scope="module")
def evaluation():
    texts = [f"{copy} {MARKUP} #{index}" for copy in range(2) for index in range(len(LABELS))]
    model = FakeModel(lambda text: LABELS[max(int(text.rpartition("#")[2]), 2)])
    triage = classifier(model, labels=LABELS, instructions=["Which <b>one</b>?", "Pick."], method="paper")
    return evaluate(triage, texts, LABELS * 2, folds=2, max_error=0.2)


@pytest.fixture(scope="module")
def report(evaluation, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    evaluation.save_report(path)
    return path


def test_the_file_stands_alone(report):
    page = report.read_text(encoding="utf-8")
    assert {source[:5] for source in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}
    assert not re.search(r"<script|url\(|@import", page)


def test_an_unwritable_path_is_explained(evaluation, tmp_path):
    with pytest.raises(ConfigurationError, match="Can't write the report"):
        evaluation.save_report(tmp_path / "no such folder" / "report.html")


def test_a_browser_shows_it_on_a_phone_with_text_as_text(evaluation, report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH.")
    phone = report.with_name("phone.html")
    phone.write_text(PHONE, encoding="utf-8")
    command = [
        browser,
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        *("--allow-file-access-from-files", "--dump-dom", phone.as_uri()),
    ]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.DOTALL)[1]))
    assert evaluation.verdict.startswith(seen["headline"])
    assert (seen["overflow"], seen["active"], seen["drawn"]) == (0, 0, [True] * 5)
    assert all(label in seen["text"] for label in LABELS)
    assert evaluation.mistakes[0].text in seen["text"]
