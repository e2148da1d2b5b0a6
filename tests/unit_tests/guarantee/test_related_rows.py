"""Copies, threads, frequent messages and an agent's runs."""

import random

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langchain_bayespe import BayesPEClassifier, CertificationError, FakeModel, InputError, audit, reply_check, stats
from tests.simulation import MAX_ERROR, simulate, tickets, with_typo
from tests.support import classifier, rows

ALWAYS_BILLING = FakeModel(lambda _: "billing")
FOOTER = "\nThis message is confidential. If you are not the one that it is meant for, please delete it and tell us."


def texts(count, seed=0):
    return [text for text, _ in tickets(np.random.default_rng(seed), count)]


def certifies(inputs, wrong=0, triage=None, **options):
    """Whether 5% is certified, which takes 50 independent rows, when the first few are answered wrongly."""
    labels = ["sales"] * wrong + ["billing"] * (len(inputs) - wrong)
    try:
        (triage or classifier(ALWAYS_BILLING, max_prompts=1)).certify(inputs, labels, **{"max_error": 0.05, **options})
    except CertificationError:
        return False
    return True


COPIES = {
    "exact": lambda text, n: text,
    "replies": lambda text, n: "Re: " * n + text,
    "case and punctuation": lambda text, n: [text, text.upper(), f"{text}.", f'"{text}!"'][n],
    "typos": lambda text, n: with_typo(np.random.default_rng(n), text),
    "stamps": lambda text, n: f"[#{n * 7919}] {text}",
    "signatures": lambda text, n: text + ["", "\nThanks", "\nSent from my phone", FOOTER][n],
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_copies_count_once(copy):
    assert not certifies([copy(text, n) for text in texts(40) for n in range(4)])
    assert certifies([copy(text, n) for text in texts(60) for n in range(4)])


@pytest.mark.parametrize(
    "form",
    [
        "{text}" + FOOTER,
        "{text}\nSent by user{n}@example.com and" + FOOTER[14:],
        "Order {n} has not arrived, and I would like to know where it is.",
        "{cjk}",
    ],
)
def test_a_footer_a_form_or_another_script_makes_no_copies(form):
    def characters(n):
        return "".join(chr(0x4E00 + each) for each in random.Random(n).sample(range(999), 12))

    assert certifies([form.format(text=text, n=n, cjk=characters(n)) for n, text in enumerate(texts(50))])


@pytest.mark.parametrize("ending", ["Ref {n}", "Kind regards {name}"])
def test_many_copies_of_a_long_ticket_are_no_form_and_no_boilerplate(ending):
    long, names = [" ".join(pair) for pair in zip(texts(30), texts(30, seed=1), strict=True)], texts(20, seed=2)
    assert not certifies([f"{text}. {ending.format(n=n, name=names[n][:6])}" for text in long for n in range(20)])


def test_a_group_counts_once_and_stays_on_one_side():
    assert not certifies(texts(160), groups=[row // 4 for row in range(160)])
    assert certifies(texts(160), groups=[None if row % 2 else row // 4 for row in range(160)])
    triage = classifier().fit(*rows(700), max_error=0.3, groups=[row // 100 for row in range(500)] + [None] * 200)
    assert sum(row in triage.ledger.fitted for row in triage.parse_rows(*rows(500)).ids) % 100 == 0
    with pytest.raises(InputError, match="160 inputs but 2 groups"):
        certifies(texts(160), groups=[1, 2])


def test_a_frequent_message_weighs_as_it_does_in_traffic():
    assert not certifies(texts(100), wrong=4)
    assert certifies(texts(100) + ["Thanks"] * 250, wrong=4)
    assert not certifies(["Thanks"] * 15 + texts(200), wrong=15)
    fitted = classifier(ALWAYS_BILLING).fit(["Thanks", "Hello"], ["billing"] * 2)
    assert certifies(texts(100) + ["Thanks"] * 250, wrong=4, triage=fitted)


def test_the_mistakes_of_a_large_group_weigh_by_its_size():
    assert not certifies(texts(400), wrong=40, groups=["one customer"] * 40 + [None] * 360)


def test_near_copies_of_fitted_rows_are_no_evidence_even_after_saving(tmp_path):
    classifier(ALWAYS_BILLING).fit(texts(60), ["billing"] * 60).save(tmp_path / "file")
    loaded = BayesPEClassifier.load(tmp_path / "file", model=ALWAYS_BILLING)
    replies = [f"Re: {text}" for text in texts(60)]
    assert not certifies(replies, triage=loaded)
    assert not certifies(replies[:20] + texts(40, seed=1), triage=loaded)
    loaded = BayesPEClassifier.load(tmp_path / "file", model=ALWAYS_BILLING)
    assert certifies(replies[:20] + texts(70, seed=2), triage=loaded)


def test_a_doubled_fitting_file_is_no_audit_and_copies_raise_no_alarm():
    triage = classifier(ALWAYS_BILLING).fit(texts(50), ["billing"] * 50)
    assert certifies(texts(80, seed=1), triage=triage)
    with pytest.raises(InputError, match="used for fitting"):
        audit(triage, texts(50) * 2, ["billing"] * 100)
    assert audit(triage, texts(40, seed=2) * 9, (["sales"] * 4 + ["billing"] * 36) * 9).holds


@pytest.mark.parametrize("seed", range(5))
def test_equal_numbers_of_copies_certify_no_more_than_the_originals(seed):
    rng = np.random.default_rng(seed)
    confidence = rng.random(300)
    correct = rng.random(300) < confidence**0.2
    once = stats.certify(confidence, correct, max_error=0.15)
    copied = stats.certify(np.tile(confidence, 4), np.tile(correct, 4), max_error=0.15, groups=np.tile(range(300), 4))
    assert once <= copied < once + 0.1


@pytest.mark.parametrize("scenario", ["Five exact copies", "Re, Fwd and a period", "Threads, with groups"])
def test_simulated_certificates_are_true(scenario):
    results = [simulate(scenario, seed, one_set=True) for seed in range(8)]
    assert sum(error > MAX_ERROR for _, error in filter(None, results)) <= 1


def agent_steps(runs, wrong_every):
    """Three easy tool calls and then an answer, with whether each was right."""
    steps, right = [], []
    for run, request in enumerate(texts(runs)):
        messages = [HumanMessage(request)]
        for step in range(3):
            call = AIMessage("", tool_calls=[{"name": "look", "args": {"step": step}, "id": f"{run}-{step}"}])
            steps.append({"request": messages, "reply": call})
            messages = [*messages, call, ToolMessage("ok", tool_call_id=f"{run}-{step}")]
        steps.append({"request": messages, "reply": AIMessage("Done")})
        right += [True, True, True, run % wrong_every > 0]
    return steps, right


@pytest.mark.parametrize("as_text", [False, True])
def test_an_agents_judge_is_certified_by_whole_runs(as_text):
    def certify(wrong_every):
        steps, right = agent_steps(160, wrong_every)
        groups = None
        if as_text:
            steps, groups = [{key: str(each) for key, each in step.items()} for step in steps], np.arange(640) // 4
        judge = reply_check(FakeModel(lambda _: True), max_prompts=1)
        return judge.certify(steps, right, max_error={True: 0.07, False: None}, groups=groups)

    with pytest.raises(CertificationError):
        certify(wrong_every=8)
    certificate = certify(wrong_every=160)
    assert (certificate.rows, certificate.observed_error) == (160, pytest.approx(1 / 160))


def test_a_wrong_answer_counts_though_an_earlier_step_of_its_run_was_doubted():
    steps, right = agent_steps(200, wrong_every=3)
    doubted = [steps[row]["request"][0].text for row in range(3, 800, 4) if not right[row]]
    judge = reply_check(
        FakeModel(lambda text: "Reply: Done" in text or not any(each in text for each in doubted)), max_prompts=1
    )
    with pytest.raises(CertificationError):
        judge.certify(steps, right, max_error={True: 0.05, False: None})
