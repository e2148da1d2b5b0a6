"""The adaptive limit, on a clock that jumps to the next timer, so that hours of load take a second."""

import asyncio
import heapq
import random
import selectors

import pytest

from langchain_bayespe import ModelUnavailableError
from langchain_bayespe.backends.remote.limiter import Limiter, Limits
from langchain_bayespe.errors import TransientError


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def _skip(self, timeout):
        assert timeout is not None, "Every task waits, and nothing will wake one."
        self.now += timeout
        return []

    def time(self):
        return self.now


def simulate(scenario):
    random.seed(0)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(scenario()), runner.get_loop().time()


class Server:
    """Its workers take requests in order, and finish them even if the client has left."""

    def __init__(self, seconds, workers=1, slots=10**6, fails=lambda now: False):
        self.seconds, self.slots, self.fails = seconds, slots, fails
        self.free_at, self.admitted, self.inside = [0.0] * workers, 0, 0

    async def __call__(self, url=""):
        now = asyncio.get_running_loop().time()
        if self.inside >= self.slots:
            await asyncio.sleep(0.001)
            raise TransientError("429", busy=True)
        self.admitted, self.inside = self.admitted + 1, self.inside + 1
        heapq.heapreplace(self.free_at, done := max(now, self.free_at[0]) + self.seconds)
        try:
            await asyncio.sleep(done - now)
        finally:
            self.inside -= 1
        if self.fails(now):
            raise TransientError("503")
        return "answer"


async def job(request, count, urls=("a",), *, probes=0, **limits):
    """The time at which the last request was answered."""
    limiter = Limiter(urls, Limits(**limits), request)
    for _ in range(probes):
        await limiter.send(request, to=urls[0])
    await asyncio.gather(*(limiter.send(request) for _ in range(count)))
    return asyncio.get_running_loop().time()


@pytest.mark.parametrize("seconds", [0.05, 0.6, 1, 5, 12, 25])
def test_one_slow_worker_answers_all_and_none_twice(seconds):
    server = Server(seconds)
    simulate(lambda: job(server, 300))
    assert server.admitted == 300


def test_a_large_server_is_filled():
    _, seconds = simulate(lambda: job(Server(0.05, workers=200), 10_000))
    assert seconds < 1.15 * 10_000 * 0.05 / 200


def test_jobs_that_share_a_full_server_keep_it_busy_and_none_starves():
    server = Server(0.5, workers=8, slots=8)

    async def three():
        async def latecomer():
            await asyncio.sleep(10)
            return await job(server, 100)

        return await asyncio.gather(job(server, 2000), job(server, 2000), latecomer())

    (*_, late), seconds = simulate(three)
    assert 4100 * 0.5 / 8 / seconds > 0.9
    assert late < seconds / 2


def test_a_failing_replica_that_is_faster_than_the_healthy_one_fails_nothing():
    servers = {"bad": Server(2.5, workers=64, fails=lambda _: True), "good": Server(3, workers=64)}
    simulate(lambda: job(lambda url: servers[url](), 300, urls=tuple(servers)))
    assert servers["good"].admitted == 300


def test_a_cold_start_is_outlasted_for_as_long_as_the_deadline_says():
    def cold():
        return Server(0.05, workers=8, fails=lambda now: now < 400)

    finished, _ = simulate(lambda: job(cold(), 150, deadline=600))
    assert 400 < finished < 410
    with pytest.raises(ModelUnavailableError, match="503"):
        simulate(lambda: job(cold(), 150, deadline=300))


def test_an_outage_costs_few_requests_and_one_deadline():
    server = Server(0.01, workers=8, fails=lambda _: True)

    async def many():
        limiter = Limiter(["a"], Limits(), server)
        return await asyncio.gather(*(limiter.send(server) for _ in range(5000)), return_exceptions=True)

    results, seconds = simulate(many)
    assert {type(each) for each in results} == {ModelUnavailableError}
    assert (seconds < 125, server.admitted < 400) == (True, True)


@pytest.mark.parametrize(("jobs", "seconds"), [(3, 2), (2, 3), (3, 5), (6, 2)])
def test_jobs_that_share_a_server_which_queues_without_refusing_lose_nothing(jobs, seconds):
    server = Server(seconds)

    async def all_jobs():
        await asyncio.gather(*(job(server, 200, probes=1) for _ in range(jobs)))

    simulate(all_jobs)
    assert server.admitted < 1.15 * 200 * jobs
