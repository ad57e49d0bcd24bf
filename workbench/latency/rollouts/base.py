"""A rollout makes a server load a model afresh, with or without its warmup."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from workbench.latency import waiting
from workbench.latency.records import WITH, WITHOUT
from workbench.latency.worker import Bench
from workbench.models.model import Model
from workbench.servers import connect
from workbench.servers.base import Server, Target, VersionState
from workbench.servers.settings import Settings
from workbench.spec import Request

_EVENTS = {
    "START": "loading",
    "LOADING": "loading",
    "AVAILABLE": "available",
    "UNLOADING": "unloading",
    "END": "unloaded",
}


@dataclass
class Setup:
    """What is reloaded, where and how."""

    model: Model
    name: str  # on the server
    reload: str
    server: Settings | None = None
    folder: Path | None = None
    config: str = ""  # the server's whole models.config
    metrics_url: str | None = None
    planned: list[Request] = field(default_factory=list)  # the warmup, if the model has none of its own
    beside: Model | None = None  # another model for the local server to hold


class Loaded(NamedTuple):
    target: Target
    load_ms: float
    evidence: str | None = None


class Rollout:
    arms: tuple[str, ...] = (WITHOUT, WITH)
    server: Server

    def __init__(self, setup: Setup, bench: Bench, stack: ExitStack) -> None:
        """Whatever it changes is undone when `stack` closes."""
        self.setup, self.bench, self.stack = setup, bench, stack
        self.name = setup.name
        self.token = f"workbench-{secrets.token_hex(4)}"
        self.on_event: Callable[[str, str], None] = lambda what, version: None
        self._seen: dict[str, str] = {}
        if setup.server:
            self.server = stack.enter_context(connect(setup.server))
            bench.connected(self.server)
        self.open()

    @staticmethod
    def consequences(setup: Setup) -> str:
        """What it does to someone's server, in words that they can say yes to; empty if nothing."""
        return ""

    def open(self) -> None:
        """Sets up what all reloads need."""

    def prepare(self, arm: str) -> None:
        """Does the slow work of the next load, such as copying, before any clock runs."""

    def load(self, arm: str) -> Loaded:
        """Returns once the fresh model answers and the one before it is gone, without having called it."""
        raise NotImplementedError

    def states(self) -> dict[str, VersionState]:
        """Also reports each change of state."""
        found = waiting.states(self.server, self.name)
        for version, item in found.items():
            what = "failed" if item.state == "END" and item.error else _EVENTS.get(item.state, "loading")
            if self._seen.get(version) != what:
                if what == "unloaded" and self._seen.get(version) == "available":
                    self.on_event("unloading", version)  # It went between two looks.
                self._seen[version] = what
                self.on_event(what, version)
        return found
