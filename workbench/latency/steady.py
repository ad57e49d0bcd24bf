"""The two experiments on warm models: the sweep and the comparison."""

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

from workbench.latency.records import Block
from workbench.latency.results.sweep import FIRST
from workbench.latency.worker import Bench
from workbench.local.launcher import serve
from workbench.models.model import Model
from workbench.servers import answers, connect
from workbench.servers.base import Prepared, Server, Target
from workbench.servers.settings import Settings
from workbench.spec import Request


@dataclass(frozen=True)
class Side:
    """A model to call: on `server`, or with none on a local server of its own."""

    model: Model | str
    server: Server | Settings | str | None = None
    version: int | None = None
    label: str | None = None

    @property
    def name(self) -> str:
        return self.model if isinstance(self.model, str) else self.model.name


@dataclass(frozen=True)
class Place:
    """A side as it is sent to the measuring process."""

    model: Model
    settings: Settings | None
    description: str
    version: int | None
    label: str | None

    @property
    def title(self) -> str:
        version = self.version or self.label or (None if self.settings else self.model.version)
        where = f"at {self.settings.url}" if self.settings else None
        return " ".join(str(part) for part in (self.model.name, version, where) if part)

    def open(self, stack: ExitStack) -> Server:
        return stack.enter_context(connect(self.settings) if self.settings else serve(self.model))

    def prepared(self, server: Server, requests: list[Request]) -> list[Prepared]:
        target = server.checked(Target(self.model.name, self.version, self.label))
        return [
            server.prepare(target._replace(signature=self.model.signatures.get(item.signature)), item)
            for item in requests
        ]


def sweep(
    place: Place,
    by_size: dict[int, list[Request]],
    concurrency: list[int],
    seconds: float,
    unmeasured: int,
    most_calls: int,
    bench: Bench,
) -> None:
    with ExitStack() as stack:
        bench.connected(server := place.open(stack), place.description)
        steps = count()
        for size, requests in by_size.items():
            prepared = place.prepared(server, requests)
            kinds = [item.kind for item in requests]
            for kind in dict.fromkeys(kinds):
                first = prepared[kinds.index(kind)]
                start = time.perf_counter()
                first.send(None)
                bench.report(
                    "blocks", Block(FIRST, 0, {**kind.to_row(), "ms": (time.perf_counter() - start) * 1000})
                )
            for callers in concurrency:
                bench.progress(
                    next(steps) / len(by_size) / len(concurrency), f"Batch size {size}, {callers} at once"
                )
                _flood(bench, None, 0, prepared, callers, float("inf"), unmeasured)
                series = f"{size}x{callers}"
                facts = _flood(bench, series, 0, prepared, callers, seconds, most_calls)
                bench.report(
                    "blocks", Block(series, 0, {"batch_size": size, "concurrency": callers, **facts})
                )
                server.link.open()  # A server that is gone ends the run.


def compare(places: list[Place], requests: list[Request], blocks: int, calls: int, bench: Bench) -> None:
    with ExitStack() as stack:
        bench.progress(0, "Comparing the outputs")
        servers = [place.open(stack) for place in places]
        pairs = list(zip(places, servers, strict=True))
        bench.connected(
            servers[0],
            " and ".join(dict.fromkeys(place.description or server.description for place, server in pairs)),
        )
        first, second = (
            answers.send(server, place.model, requests, version=place.version, label=place.label)
            for place, server in pairs
        )
        differences = [{**item, "rows": item["rows"][:100]} for item in first.differences(second)]
        bench.report("blocks", Block("", 0, {"differences": differences}))
        sides = list(zip("AB", (place.prepared(server, requests) for place, server in pairs), strict=True))
        for block in range(blocks):
            bench.progress(block / blocks, f"Block {block + 1} of {blocks}")
            for series, prepared in sides[:: -1 if block % 2 else 1]:  # A B, B A: a drift favours neither.
                bench.report(
                    "blocks",
                    Block(series, block, _flood(bench, series, block, prepared, 1, float("inf"), calls)),
                )


def _flood(
    bench: Bench,
    series: str | None,
    block: int,
    prepared: list[Prepared],
    callers: int,
    seconds: float,
    calls: int,
) -> dict[str, float]:
    """Each caller sends as soon as it has its answer. Without `series`, nothing is recorded."""
    numbers, origin, processor = count(), time.perf_counter(), time.process_time()

    def send() -> None:
        while (
            (number := next(numbers)) < calls
            and time.perf_counter() - origin < seconds
            and not bench.cancelled.is_set()
        ):
            call = bench.call(series or "", block, prepared[number % len(prepared)], origin)
            if series:
                bench.report("calls", call)

    threads = [threading.Thread(target=send) for _ in range(callers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    bench.pause()
    elapsed = time.perf_counter() - origin
    return {"seconds": elapsed, "client_cpu": (time.process_time() - processor) / elapsed}
