"""Loads and unloads versions as folders and config change. The old version serves until a new one does."""

import ctypes
import logging
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import ServerError, WorkbenchError
from workbench.local import catalogue
from workbench.local.servable import Servable, invalid
from workbench.local.warm import warm
from workbench.wire import protos, tfs

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Version:
    name: str
    number: int
    folder: Path
    state: str = "START"
    wanted: bool = True
    error: ServerError | None = None
    servable: Servable | None = None


class Manager:
    def __init__(self, flags: Namespace) -> None:
        self._flags = flags
        self._changed = threading.Condition()
        self._reloading = threading.Lock()
        self._entries: dict[str, Any] = {}
        self._versions: dict[str, dict[int, _Version]] = {}
        self._missing: set[str] = set()
        self.warmups: dict[Path, list[tuple[int, int]]] = {}  # records and microseconds, for the metrics
        threading.Thread(target=self._manage, daemon=True).start()
        if flags.file_system_poll_wait_seconds > 0:
            threading.Thread(target=self._keep_polling, daemon=True).start()

    def configure(self, config: Any) -> None:
        """Replaces the whole config, and waits until each newly named model has loaded or failed."""
        entries = catalogue.checked(config)
        with self._reloading, self._changed:
            self._check_labels(entries)
            new = entries.keys() - self._entries.keys()
            self._entries = entries
            self._poll()
            self._changed.wait_for(lambda: all(self._settled(name) for name in new))
            failed = [
                item for name in new for item in self._versions[name].values() if item.wanted and item.error
            ]
        if failed:
            reasons = ", ".join(
                f"{{name: {item.name} version: {item.number}}} due to error: {item.error}" for item in failed
            )
            raise ServerError(f"{len(failed)} servable(s) did not become available: {reasons}")

    @contextmanager
    def serving(self, request: Any) -> Iterator[Servable]:
        """The version that a request's model_spec asks for, kept loaded meanwhile."""
        if not request.HasField("model_spec"):
            raise invalid("Missing ModelSpec")
        with self._changed:
            servable = self._find(request.model_spec)
            servable.hold(1)
        try:
            yield servable
        finally:
            servable.hold(-1)

    def status(self, request: Any) -> Any:
        if not request.HasField("model_spec"):
            raise invalid("Missing ModelSpec")
        spec, reply = request.model_spec, protos.GetModelStatusResponse()
        with self._changed:
            for number, item in sorted(self._versions.get(spec.name, {}).items(), reverse=True):
                if not spec.HasField("version") or spec.version.value == number:
                    error = (
                        {"error_code": tfs.CODES.index(item.error.code), "error_message": str(item.error)}
                        if item.error
                        else {}
                    )
                    reply.model_version_status.add(version=number, state=item.state, status=error)
        if not reply.model_version_status:
            which = f"version {spec.version.value}" if spec.HasField("version") else "any versions"
            raise ServerError(f"Could not find {which} of model {spec.name}", "NOT_FOUND")
        return reply

    def _find(self, spec: Any) -> Servable:
        if not spec.name:
            raise invalid("ModelSpec has no name specified.")
        number = spec.version.value if spec.HasField("version") else None
        if spec.HasField("version_label"):
            labels = self._entries[spec.name].version_labels if spec.name in self._entries else {}
            if spec.version_label not in labels:
                raise invalid(f"Unrecognized servable version label: {spec.version_label}")
            number = labels[spec.version_label]
        ready = {
            item.number: item.servable for item in self._versions.get(spec.name, {}).values() if item.servable
        }
        if not (found := ready.get(max(ready, default=-1) if number is None else number)):
            asked = f"Latest({spec.name})" if number is None else f"Specific({spec.name}, {number})"
            raise ServerError(f"Servable not found for request: {asked}", "NOT_FOUND")
        return found

    def _check_labels(self, entries: dict[str, Any]) -> None:
        for name, entry in entries.items():
            known = self._entries[name].version_labels if name in self._entries else {}
            for label, number in entry.version_labels.items():
                item = self._versions.get(name, {}).get(number)
                is_excused = (
                    self._flags.allow_version_labels_for_unavailable_models
                    and known.get(label, number) == number
                )
                if not (item and item.servable) and not is_excused:
                    raise ServerError(
                        f"Request to assign label to version {number} of model {name}, "
                        "which is not currently available for inference",
                        "FAILED_PRECONDITION",
                    )

    def _settled(self, name: str) -> bool:
        states = [item.state for item in self._versions.get(name, {}).values() if item.wanted]
        return bool(states) and set(states) <= {"AVAILABLE", "END"}

    def _keep_polling(self) -> None:
        while True:
            time.sleep(self._flags.file_system_poll_wait_seconds)
            with self._changed:
                self._poll()

    def _poll(self) -> None:
        wanted = {}
        for name, entry in self._entries.items():
            try:
                wanted[name] = catalogue.wanted_versions(entry)
            except (OSError, ValueError):
                return self._warn_once(f"Could not find base path {entry.base_path} for servable {name}")
            if not wanted[name]:
                self._warn_once(f"No versions of servable {name} found under base path {entry.base_path}")
        for name in wanted.keys() | self._versions.keys():
            versions, folders = self._versions.setdefault(name, {}), wanted.get(name, {})
            for number, folder in folders.items():
                if number not in versions or (
                    versions[number].state == "END" and not versions[number].wanted
                ):
                    versions[number] = _Version(name, number, folder)
            for number, item in versions.items():
                item.wanted = number in folders and (item.wanted or item.state == "AVAILABLE")
        return self._changed.notify_all()

    def _warn_once(self, message: str) -> None:
        if message not in self._missing:
            self._missing.add(message)
            log.warning(message)

    def _manage(self) -> None:
        while True:
            with self._changed:
                item = self._changed.wait_for(self._next)
                assert item
                servable, item.servable = item.servable, None
                item.state = "LOADING" if item.wanted else "UNLOADING"
            error = None
            if item.state == "LOADING":
                servable, error = self._load(item)
            else:
                _unload(servable)
                servable = None
            with self._changed:
                item.servable, item.error, item.state = servable, error, "AVAILABLE" if servable else "END"
                self._changed.notify_all()
            log.info("%s version %d: %s", item.name, item.number, item.state)

    def _next(self) -> _Version | None:
        """An unload that leaves no gap in service; else the highest version that waits to load."""
        for versions in self._versions.values():
            wanted = [item for item in versions.values() if item.wanted]
            old = [
                item
                for _, item in sorted(versions.items())
                if not item.wanted and item.state in ("START", "AVAILABLE")
            ]
            if old and (
                len(old) > 1 or not old[0].servable or not wanted or any(item.servable for item in wanted)
            ):
                return min(old, key=lambda item: item.servable is not None)
        waiting = [
            item
            for versions in self._versions.values()
            for item in versions.values()
            if item.wanted and item.state == "START"
        ]
        return max(waiting, key=lambda item: item.number, default=None)

    def _load(self, item: _Version) -> tuple[Servable | None, ServerError | None]:
        flags, retries = self._flags, 0
        while True:
            servable = None
            try:
                servable = Servable(item.name, item.number, item.folder, flags.saved_model_tags.split(","))
                if flags.enable_model_warmup and (
                    warmed := warm(servable, flags.num_request_iterations_for_warmup)
                ):
                    self.warmups.setdefault(item.folder, []).append(warmed)
                return servable, None
            except WorkbenchError as error:
                failure = ServerError(str(error), getattr(error, "code", "INVALID_ARGUMENT"))
            _unload(servable)
            log.error("Loading %s version %d failed: %s: %s", item.name, item.number, failure.code, failure)
            with self._changed:
                if retries >= flags.max_num_load_retries or self._changed.wait_for(
                    lambda: not item.wanted, flags.load_retry_interval_micros / 1e6
                ):
                    return None, failure
            retries += 1


def _unload(servable: Servable | None) -> None:
    if servable:
        servable.close()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)  # The allocator would keep what the version freed.
