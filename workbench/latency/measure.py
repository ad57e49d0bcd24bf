"""The experiments as plain functions that wait for their result."""

from collections.abc import Sequence

from workbench.latency import start
from workbench.latency.results import ColdWarm, Comparison, Swap, Sweep
from workbench.latency.start import Reload
from workbench.latency.steady import Side
from workbench.models.model import Model
from workbench.servers.base import Server
from workbench.servers.settings import Settings
from workbench.spec import Request

AnyServer = Server | Settings | str | None


def cold_vs_warm(
    model: Model,
    requests: Sequence[Request],
    *,
    reloads: int = 5,
    calls: int = 30,
    server: AnyServer = None,
    reload: Reload | None = None,
) -> ColdWarm:
    """Reloads the model without and with its warmup, `reloads` times each, and times the next calls."""
    return start.cold_vs_warm(model, requests, reloads, calls, server, reload or Reload()).wait()


def swap(
    model: Model,
    requests: Sequence[Request],
    *,
    rate: float = 100,
    seconds: float = 6,
    deadline_ms: float = 100,
    server: AnyServer = None,
    reload: Reload | None = None,
    watch: tuple[Model, Sequence[Request]] | None = None,
) -> Swap:
    """Sends `rate` calls a second while one version gives way to the next; with `watch`, to another model."""
    return start.swap(model, requests, rate, seconds, deadline_ms, server, reload or Reload(), watch).wait()


def sweep(
    model: Model | Side,
    requests: Sequence[Request],
    *,
    concurrency: Sequence[int] = (1, 2, 4),
    seconds: float = 1,
    unmeasured: int = 20,
) -> Sweep:
    """Percentiles and throughput for each batch size among the requests, at each concurrency."""
    return start.sweep(_side(model), requests, concurrency, seconds, unmeasured).wait()


def compare(
    a: Model | Side, b: Model | Side, requests: Sequence[Request], *, blocks: int = 10, calls: int = 50
) -> Comparison:
    """Times two models, versions or servers in alternating blocks, and compares their outputs."""
    return start.compare([_side(a), _side(b)], requests, blocks, calls).wait()


def _side(given: Model | Side) -> Side:
    return given if isinstance(given, Side) else Side(given)
