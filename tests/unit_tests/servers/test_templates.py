"""Which chat template a TGI server's model is asked with."""

import json

import pytest

from langchain_bayespe import TGI, BayesPEClassifier, ConfigurationError
from tests.servers.models import ScriptedModel, chatml
from tests.servers.tgi import TGIStandIn
from tests.support import generations, rows, uncorrected, varied_reply

JINJA = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def sent(server, triage):
    server.requests.clear()
    triage.model_copy(update={"cache": False}).invoke("hello")
    return {each.body["inputs"] for each in generations(server) if "hello" in each.body["inputs"]}


@pytest.fixture
def server(tmp_path):
    """It serves a folder, whose template it doesn't read."""
    with TGIStandIn(ScriptedModel(varied_reply, template=None), model_id=str(tmp_path)) as running:
        yield running


@pytest.fixture(scope="module")
def templated():
    with TGIStandIn(ScriptedModel(varied_reply)) as running:
        return sent(running, uncorrected(TGI(running.url)))


def test_a_chat_model_with_no_template_to_be_had_is_an_error(server):
    with pytest.raises(ConfigurationError, match=r"chat_template\.jinja. Give that file as chat_template="):
        uncorrected(TGI(server.url)).invoke("hello")
    assert not generations(server)


def test_the_template_comes_from_the_repository(server, tmp_path, templated):
    (tmp_path / "chat_template.jinja").write_text(JINJA)
    assert sent(server, uncorrected(TGI(server.url))) == templated


def test_the_user_can_give_it_or_say_that_there_is_none(server, tmp_path, templated):
    (tmp_path / "mine.jinja").write_text(JINJA)
    for given in (JINJA, tmp_path / "mine.jinja"):
        assert sent(server, uncorrected(TGI(server.url, chat_template=given))) == templated
    plain = uncorrected(TGI(server.url, chat_template=False))
    assert sent(server, plain) == set(plain.render("hello"))


def test_a_saved_file_keeps_the_prompt_that_it_was_fitted_with(server, tmp_path, templated):
    uncorrected(TGI(server.url, chat_template=JINJA), early_stop=False).fit(*rows(6)).save(tmp_path / "file")
    assert json.loads((tmp_path / "file").read_text())
    assert sent(server, BayesPEClassifier.load(tmp_path / "file", model=TGI(server.url))) == templated


@pytest.mark.parametrize(
    "days", [("04 Jan 2027", "17 May 2028"), ("January 04, 2027", "May 17, 2028"), ("2027-01-04", "2028-05-17")]
)
def test_the_prompt_is_the_same_every_day(days):
    def prompts(today):
        def dated(messages):
            return f"Cut-off: 01 Dec 2023. Orders after 2025-03-01. Today: {today}\n{chatml(messages)}"

        with TGIStandIn(ScriptedModel(varied_reply, template=dated)) as running:
            return sent(running, uncorrected(TGI(running.url)))

    first, later = map(prompts, days)
    assert first == later
    assert all("01 Dec 2023. Orders after 2025-03-01" in prompt for prompt in first)


@pytest.mark.parametrize(("template", "cause"), [("{{ 1 / 0 }}", "division"), (JINJA + "{{ eos_token }}", "eos_token")])
def test_a_template_that_cannot_be_filled_is_refused(server, template, cause):
    server.model = ScriptedModel(varied_reply, template=None, base=True)
    with pytest.raises(ConfigurationError, match=cause):
        uncorrected(TGI(server.url, chat_template=template)).invoke("hello")
