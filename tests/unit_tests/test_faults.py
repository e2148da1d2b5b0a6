import asyncio
import multiprocessing
import pickle
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest
from langchain_core.rate_limiters import BaseRateLimiter, InMemoryRateLimiter

from langchain_bayespe import TGI, ConfigurationError, ModelError, ModelUnavailableError
from tests.support import WordEmbeddings, classifier, generations, rows, tgi_server, uncorrected

TEXTS = [f"ticket {number}" for number in range(40)]


@pytest.fixture(scope="module")
def clean():
    with tgi_server() as server:
        # An unfitted classifier's version names its server.
        return [each | {"version": ANY} for each in classifier(TGI(server.url)).batch(TEXTS)]


def test_scattered_failures_are_outlasted(clean):
    rng = random.Random(0)
    with tgi_server(faults=lambda _: rng.choice([429, 503, "reset", "stall", *[None] * 16])) as server:
        assert classifier(TGI(server.url, timeout=1)).batch(TEXTS) == clean


@pytest.mark.parametrize("fault", [429, 503, "reset", "stall"])
def test_an_outage_ends_a_large_batch_after_few_requests(fault):
    with tgi_server() as server:
        triage = classifier(TGI(server.url, timeout=0.5, deadline=1.5))
        triage.invoke("before")
        server.faults = lambda _: fault
        results = triage.batch([f"text {number}" for number in range(2000)], return_exceptions=True)
        assert {type(result) for result in results} == {ModelUnavailableError}
        assert len(generations(server)) < 2000
        server.faults = None
        assert triage.invoke("after")["calls"] == 5


def test_a_server_that_is_not_there_is_an_outage():
    with tgi_server() as server:
        pass
    with pytest.raises(ModelUnavailableError, match="could not be reached"):
        classifier(TGI(server.url)).invoke("hello")


def test_a_refusal_is_not_retried():
    with tgi_server(faults=lambda body: 400 if "ticket" in body["inputs"] else None) as server:
        with pytest.raises(ModelError, match="400"):
            uncorrected(TGI(server.url), max_prompts=1).invoke("hello")
        assert len(generations(server)) == 1


def test_a_failing_prompt_fails_its_input_and_no_other(clean):
    def one_prompt_of_one_input(body):
        return 500 if '"ticket 3"' in body["inputs"] and "careful" in body["inputs"] else None

    with tgi_server(faults=one_prompt_of_one_input) as server:
        results = classifier(TGI(server.url, deadline=1)).batch(TEXTS, return_exceptions=True)
    assert isinstance(results.pop(3), ModelUnavailableError)
    assert results == clean[:3] + clean[4:]


def test_many_inputs_that_the_server_fails_on_are_no_outage(clean):
    texts = [*(f"poison {number}" for number in range(10)), *["poison again"] * 10, *TEXTS]
    with tgi_server(faults=lambda body: 424 if "poison" in body["inputs"] else None) as server:
        results = classifier(TGI(server.url, max_concurrency=20)).batch(texts, return_exceptions=True)
    assert ({type(each) for each in results[:20]}, results[20:]) == ({ModelUnavailableError}, clean)


def test_callers_in_the_queue_learn_of_an_outage_without_a_request():
    with tgi_server() as server, ThreadPoolExecutor(30) as threads:
        triage = uncorrected(TGI(server.url, timeout=1, max_concurrency=4), max_prompts=1)
        triage.invoke("before")
        server.faults = lambda _: "stall"
        errors = [each.exception() for each in [threads.submit(triage.invoke, text) for text in TEXTS[:30]]]
        assert ({type(each) for each in errors}, len(generations(server)) < 15) == ({ModelUnavailableError}, True)


def test_a_text_that_cannot_be_embedded_fails_alone():
    class Picky(WordEmbeddings):
        def embed_query(self, text):
            return [1 / 0] if text == "ticket 30" else super().embed_query(text)

    results = classifier(embeddings=Picky()).fit(*rows(20)).batch(TEXTS, return_exceptions=True)
    assert [row for row, each in enumerate(results) if isinstance(each, Exception)] == [30]


def test_a_model_swapped_in_during_a_batch_is_noticed_and_leaves_no_scores(tmp_path):
    def restart_midway(_):
        if len(generations(server)) > 20 and not down_since:
            down_since.append(time.monotonic())
            server.model_sha = "f" * 40
        return "reset" if down_since and time.monotonic() < down_since[0] + 0.6 else None

    down_since = []
    with tgi_server(faults=restart_midway) as server:
        original, triage = server.model_sha, uncorrected(TGI(server.url, max_concurrency=1), cache=tmp_path / "scores")
        with pytest.raises(ModelError, match="changed its model"):
            triage.batch(TEXTS)
        server.model_sha = original
        server.requests.clear()
        uncorrected(TGI(server.url), cache=tmp_path / "scores").batch(TEXTS)
        assert len({each.body["inputs"] for each in generations(server)}) == 200


def test_a_rate_limiter_survives_pickling():
    model = TGI("http://localhost:8080", rate_limiter=InMemoryRateLimiter(requests_per_second=7))
    assert pickle.loads(pickle.dumps(classifier(model))).model.rate_limiter.requests_per_second == 7


@pytest.mark.parametrize(
    ("backend", "server_options", "config"),
    [({"max_concurrency": 3}, {}, {}), ({}, {"max_concurrent_requests": 3}, {}), ({}, {}, {"max_concurrency": 3})],
)
def test_one_limit_holds_across_threads(backend, server_options, config):
    with tgi_server(latency=0.01, **server_options) as server, ThreadPoolExecutor(4) as threads:
        triage = classifier(TGI(server.url, **backend))
        list(threads.map(lambda start: triage.batch(TEXTS[start : start + 3], config), range(0, 12, 3)))
    assert server.peak_in_flight == 3


def test_a_rate_limiter_is_asked_for_every_request():
    class Counting(BaseRateLimiter):
        asked = 0

        def acquire(self, *, blocking=True):
            raise AssertionError("The loop must not be blocked.")

        async def aacquire(self, *, blocking=True):
            self.asked += 1
            return True

    limiter = Counting()
    with tgi_server() as server:
        triage = classifier(TGI(server.url, rate_limiter=limiter))
        triage.invoke("first")
        before = limiter.asked
        triage.batch(TEXTS[:4])
    assert limiter.asked - before == 20


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_cancelling_stops_the_requests():
    async def cancelled(triage, server):
        task = asyncio.create_task(triage.abatch(TEXTS, return_exceptions=True))
        await asyncio.to_thread(wait_until, lambda: generations(server))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with tgi_server(latency=0.1) as server:
        asyncio.run(cancelled(classifier(TGI(server.url, max_concurrency=2)), server))
        time.sleep(0.2)
        sent = len(generations(server))
        time.sleep(0.3)
        assert len(generations(server)) == sent < 200


def test_a_caller_outlives_the_cancelled_one_whose_requests_it_shared(clean):
    async def second_answer(triage, server):
        await triage.ainvoke("warm up")
        sent, server.latency = len(generations(server)), 0.5
        first, second = (asyncio.create_task(triage.ainvoke(TEXTS[0])) for _ in range(2))
        await asyncio.to_thread(wait_until, lambda: len(generations(server)) == sent + 5)
        first.cancel()
        return await second

    with tgi_server() as server:
        assert asyncio.run(second_answer(classifier(TGI(server.url)), server)) == clean[0]


def test_ctrl_c_is_not_returned_as_a_result():
    def interrupt(server):
        wait_until(lambda: generations(server))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with tgi_server(latency=0.1) as server:
        threading.Thread(target=interrupt, args=(server,)).start()
        with pytest.raises(KeyboardInterrupt):
            classifier(TGI(server.url, max_concurrency=2)).batch(TEXTS, return_exceptions=True)
    signal.signal(signal.SIGINT, previous)


def test_one_object_works_across_loops_inside_a_loop_and_after_fork(clean):
    async def blocking_inside_a_loop():
        return triage.invoke(TEXTS[2])

    with tgi_server() as server:
        triage = classifier(TGI(server.url), cache=False)
        assert [asyncio.run(triage.ainvoke(text)) for text in TEXTS[:2]] == clean[:2]
        assert asyncio.run(blocking_inside_a_loop()) == clean[2]
        fork = multiprocessing.get_context("fork")
        answers = fork.Queue()
        child = fork.Process(target=lambda: answers.put(triage.batch(TEXTS)))
        child.start()
        assert answers.get(timeout=30) == clean
        child.join()
        assert triage.batch(TEXTS) == clean


def test_a_refit_and_a_repeated_input_are_free():
    with tgi_server() as server:
        model = TGI(server.url)
        classifier(model).fit(*rows(10))
        classifier(model, method="paper").fit(*rows(10)).batch(["same"] * 20)
        assert len(generations(server)) == 55


def test_a_broken_off_fit_resumes_from_disk_for_the_same_model_only(tmp_path):
    def fit():
        server.requests.clear()
        classifier(TGI(server.url, max_concurrency=1), cache=tmp_path / "scores").fit(*rows(10))
        return len({each.body["inputs"] for each in generations(server)})  # A cancelled request may arrive late.

    with tgi_server() as server:
        server.faults = lambda _: 400 if len(generations(server)) > 30 else None
        with pytest.raises(ModelError):
            fit()
        server.faults = None
        assert [fit(), fit()] == [20, 0]
        server.model_sha = "f" * 40
        assert fit() == 50


def test_replicas_share_the_load_and_cover_for_each_other(clean):
    with tgi_server(latency=0.01) as first, tgi_server(latency=0.01) as second:
        triage = classifier(TGI([first.url, second.url]), cache=False)
        assert triage.batch(TEXTS) == clean
        assert min(len(generations(first)), len(generations(second))) > 50
        for fault in (404, "reset"):
            first.faults = lambda _, fault=fault: fault
            assert triage.batch(TEXTS) == clean
        assert classifier(TGI([first.url, second.url])).batch(TEXTS) == clean


def test_replicas_of_different_models_are_refused():
    with (
        tgi_server() as first,
        tgi_server(model_id="other") as second,
        pytest.raises(ConfigurationError, match="other"),
    ):
        classifier(TGI([first.url, second.url])).invoke("hello")


def test_no_replica_gets_more_than_it_takes(clean):
    small, large = (tgi_server(latency=0.02, max_concurrent_requests=slots) for slots in (4, 16))
    with small, large:
        triage = classifier(TGI([small.url, large.url]), cache=False)
        assert triage.batch(TEXTS) == clean
        small.faults = lambda _: "reset"
        assert triage.batch(TEXTS) == clean
    assert 0 < small.peak_in_flight <= 4
    assert large.peak_in_flight <= 16


def test_impatient_callers_get_past_a_replica_that_hangs():
    async def keep_asking(triage):
        async def ask(number):
            await asyncio.sleep(0.1 * number)
            return await asyncio.wait_for(triage.ainvoke(TEXTS[number]), 0.8)

        return await asyncio.gather(*map(ask, range(20)), return_exceptions=True)

    with tgi_server() as healthy, tgi_server(faults=lambda _: "stall") as hung:
        results = asyncio.run(keep_asking(classifier(TGI([healthy.url, hung.url]))))
    assert any(isinstance(result, dict) for result in results[:15])


def test_an_unfitted_classifier_follows_its_server_to_a_new_model(monkeypatch, clean):
    with tgi_server() as server:
        triage = classifier(TGI(server.url))
        triage.invoke(TEXTS[0])
        server.model_sha = "f" * 40
        monkeypatch.setattr("langchain_bayespe.backends.remote.watch._NAMED_SECONDS", 0)
        assert triage.invoke(TEXTS[1]) == clean[1]


def test_the_content_free_inputs_are_asked_once_even_without_a_cache():
    with tgi_server(latency=0.02) as server, ThreadPoolExecutor(8) as threads:
        triage = classifier(TGI(server.url), cache=False)
        list(threads.map(triage.invoke, TEXTS[:8]))
        triage.model_copy(update={"min_confidence": 0.5}).invoke("one more")
    assert sum("N/A" in each.body["inputs"] for each in generations(server)) == 5


def test_calls_that_end_together_each_get_their_scores_confirmed(tmp_path):
    async def together(triage):
        return await asyncio.gather(*(triage.abatch(TEXTS[start::20]) for start in range(20)))

    with tgi_server(latency=0.01) as server:
        asyncio.run(together(uncorrected(TGI(server.url), cache=tmp_path / "scores")))
        uncorrected(TGI(server.url), cache=tmp_path / "scores").batch(TEXTS)
    assert len(generations(server)) == 200
