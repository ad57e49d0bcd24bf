"""The two experiments that reload a model: cold against warm, and the swap timeline."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.latency import waiting
from workbench.latency.records import Block, Event
from workbench.latency.rollouts import ROLLOUTS
from workbench.latency.rollouts.base import Rollout, Setup
from workbench.latency.worker import Bench
from workbench.servers.base import Prepared, Target
from workbench.spec import Request

SETTLE_SECONDS = 0.1  # After each load, in both arms.
_SWAP_AT = 0.25  # of the traffic's duration
_TAIL_SECONDS = 1  # of traffic after a swap that outlasts the duration
_PATIENCE_SECONDS = 5  # The least that a scheduled call may take before it counts as failed.


def cold_vs_warm(setup: Setup, requests: list[Request], reloads: int, calls: int, bench: Bench) -> None:
    with ExitStack() as stack:
        bench.progress(0, "Loading once, unmeasured")
        rollout = ROLLOUTS[setup.reload](setup, bench, stack)
        _load_and_try(rollout, requests[:1])
        order = [(block, arm) for block in range(reloads) for arm in rollout.arms]
        for done, (block, arm) in enumerate(order, 1):
            bench.progress(
                done / (len(order) + 1), f"Reload {block + 1} of {reloads}, {arm.replace('_', ' ')}"
            )
            rollout.prepare(arm)
            target, load_ms, evidence = rollout.load(arm)
            # Each pair of reloads starts on another request, and both arms get the same ones.
            turn = (requests[block % len(requests) :] + requests[: block % len(requests)])[:calls]
            prepared = _prepared(rollout, target, turn)
            bench.pause(SETTLE_SECONDS)
            bench.report("blocks", Block(arm, block, {"load_ms": load_ms, "evidence": evidence}))
            origin = time.perf_counter()
            for number in range(calls):
                bench.pause()
                call = bench.call(arm, block, prepared[number % len(prepared)], origin)
                bench.report("calls", call)
                if call.error:
                    rollout.server.link.open()  # A server that is gone ends the run.
        bench.progress(1, "Tidying up")


def swap(
    setup: Setup,
    requests: list[Request],
    watched: str | None,
    rate: float,
    seconds: float,
    deadline_ms: float,
    bench: Bench,
) -> None:
    with ExitStack() as stack:
        rollout = ROLLOUTS[setup.reload](setup, bench, stack)
        for index, arm in enumerate(rollout.arms):
            bench.progress(index / len(rollout.arms), "Loading the old version")
            if setup.reload != "watch":
                _load_and_try(rollout, [] if watched else requests)
            prepared = _prepared(rollout, Target(watched or rollout.name), requests)
            for item in prepared if watched else prepared[:1]:
                item.send(None)
            rollout.prepare(arm)
            if has_status := "status" in rollout.server.can:
                rollout.states()
            with _traffic(bench, arm, prepared, rate, max(_PATIENCE_SECONDS, deadline_ms / 100)) as origin:
                clock = _Clock(bench, origin, seconds, index, rollout.arms)
                rollout.on_event = clock.event
                if setup.reload == "watch":
                    clock.wait(seconds, _quietly(rollout.states) if has_status else None)
                else:
                    clock.wait(seconds * _SWAP_AT)
                    loaded = rollout.load(arm)
                    bench.report(
                        "blocks", Block(arm, 0, {"load_ms": loaded.load_ms, "evidence": loaded.evidence})
                    )
                    clock.wait(max(seconds, clock.now + _TAIL_SECONDS))
            rollout.on_event = lambda what, version: None
            if setup.reload != "watch":
                rollout.server.link.open()  # A server that is gone ends the run.
        bench.progress(1, "Tidying up")


class _Clock:
    """The time within one arm of a swap."""

    def __init__(
        self, bench: Bench, origin: float, seconds: float, index: int, arms: tuple[str, ...]
    ) -> None:
        self._bench, self._origin, self._seconds = bench, origin, seconds
        self._index, self._arms = index, arms

    @property
    def now(self) -> float:
        return time.perf_counter() - self._origin

    def event(self, what: str, version: str) -> None:
        self._bench.report("events", Event(self._arms[self._index], round(self.now, 4), what, version))

    def wait(self, until: float, meanwhile: Callable[[], Any] | None = None) -> None:
        while self.now < until:
            share = (self._index + min(self.now / self._seconds, 1)) / len(self._arms)
            self._bench.progress(share, f"Traffic is flowing: {self._arms[self._index].replace('_', ' ')}")
            if meanwhile:
                meanwhile()
            self._bench.pause(min(5 * waiting.POLL_SECONDS, until - self.now))


def _quietly(look: Callable[[], Any]) -> Callable[[], None]:
    """A server that the user restarts has no status for a while; the failed calls show that."""

    def attempt() -> None:
        try:
            look()
        except WorkbenchError:
            return

    return attempt


def _prepared(rollout: Rollout, target: Target, requests: list[Request]) -> list[Prepared]:
    signatures = rollout.setup.model.signatures if target.name == rollout.name else {}
    return [
        rollout.server.prepare(target._replace(signature=signatures.get(item.signature)), item)
        for item in requests
    ]


def _load_and_try(rollout: Rollout, requests: list[Request]) -> None:
    """A process's first load also starts its runtime. A request that cannot work ends the run here."""
    rollout.prepare(rollout.arms[-1])
    for prepared in _prepared(rollout, rollout.load(rollout.arms[-1]).target, requests):
        rollout.bench.pause()
        prepared.send(None)


@contextmanager
def _traffic(
    bench: Bench, series: str, prepared: list[Prepared], rate: float, timeout: float
) -> Iterator[float]:
    """Sends on a fixed schedule, whatever the server does. Yields the time of the first call."""
    senders = min(max(int(rate), 8), limits.CONCURRENCY)
    origin, numbers, stopped = time.perf_counter() + 0.1 + senders / 2000, count(), threading.Event()
    end = float("inf")

    def send() -> None:
        while (number := next(numbers)) < limits.EXPERIMENT_CALLS:
            due = origin + number / rate
            if stopped.wait(max(due - time.perf_counter(), 0)) and (due > end or bench.cancelled.is_set()):
                return
            left = max(timeout - (time.perf_counter() - due), 0.001)
            call = bench.call(series, 0, prepared[number % len(prepared)], origin, due, left)
            if call.error and call.ms >= timeout * 1000:
                call = call._replace(error=f"No answer within {timeout:g} s.")
            bench.report("calls", call)

    threads = [threading.Thread(target=send) for _ in range(senders)]
    for thread in threads:
        thread.start()
    try:
        yield origin
    finally:
        end = time.perf_counter()
        stopped.set()
        for thread in threads:
            thread.join()
