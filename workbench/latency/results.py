"""Each kind of run: its figures, its sentence and its chart."""

from collections import Counter
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from workbench import charts
from workbench.latency import stats
from workbench.latency.records import OBSERVED, WITH, WITHOUT, Call
from workbench.latency.run import Run
from workbench.servers.answers import difference_summary
from workbench.text import count, duration, percent

FIRST = "first"  # the series of a sweep's first calls at each shape
_BUSY_CLIENT = 0.8  # of one core, which is all that a Python client has
_ON_TIME_MS = 5
_CAUSES = (
    "Likely causes: the server has warmup turned off or reads another folder; the records have another "
    "signature, outputs or shapes than these calls (`workbench warmup check` with this data); "
    "the model has no "
    "lazy work; or other traffic warmed it first."
)


def _blocks(calls: list[Call]) -> dict[int, list[float]]:
    blocks: dict[int, list[float]] = {}
    for call in calls:
        blocks.setdefault(call.block, []).append(call.ms)
    return blocks


def _error_remarks(calls: list[Call]) -> list[str]:
    errors = Counter(call.error for call in calls if call.error)
    return [f"{count(number, 'call')} failed: {error}" for error, number in errors.most_common(3)]


def _interval(ratio: stats.Ratio, flip: bool = False) -> str:
    if not ratio.interval:
        return "no interval from one pair"
    low, high = sorted(1 / end if flip else end for end in ratio.interval)
    digits = 0 if low >= 10 else 2
    return f"95% interval {low:,.{digits}f} to {high:,.{digits}f}"


class ColdWarm(Run):
    title = "Cold against warm"

    @cached_property
    def arms(self) -> dict[str, Any]:
        facts = {(block.series, block.block): block.facts for block in self.measured.blocks}
        arms = {}
        for name in (name for name in (WITHOUT, WITH, OBSERVED) if name in self.series):
            reloads = [
                {**facts[name, block], "calls_ms": times}
                for block, times in _blocks(self.series[name]).items()
            ]
            firsts = [reload["calls_ms"][0] for reload in reloads]
            arms[name] = {
                "first_call_ms": median(firsts),
                "first_call_interval_ms": stats.median_interval(firsts),
                "steady_ms": median(
                    ms for reload in reloads for ms in reload["calls_ms"][len(reload["calls_ms"]) // 2 :]
                ),
                "load_ms": median(reload["load_ms"] for reload in reloads),
                "failed": sum(bool(call.error) for call in self.series[name]),
                "reloads": reloads,
            }
        return arms

    @cached_property
    def _gain(self) -> stats.Ratio | None:
        firsts = [[reload["calls_ms"][0] for reload in arm["reloads"]] for arm in self.arms.values()]
        return stats.ratio(*firsts) if len(firsts) == 2 else None

    def _headline(self) -> str:
        firsts = [duration(arm["first_call_ms"]) for arm in self.arms.values()]
        if not self._gain:
            ((name, arm),) = self.arms.items()
            return (
                f"{charts.ARMS[name].label}, the first call takes {firsts[0]} and a steady one "
                f"{duration(arm['steady_ms'])}. Only this arm was measured."
            )
        if not self._gain.measurable:
            return (
                f"Warmup makes no measurable difference: the first call takes {firsts[1]} with it and "
                f"{firsts[0]} without."
            )
        return f"With this warmup the first call takes {firsts[1]} instead of {firsts[0]}."

    def _remarks(self) -> list[str]:
        remarks = _error_remarks(self.measured.calls)
        if gain := self._gain:
            added = self.arms[WITH]["load_ms"] - self.arms[WITHOUT]["load_ms"]
            load = (
                f"Warmup adds {duration(added)} to the load"
                if added > 0
                else "Warmup adds nothing measurable to the load"
            )
            remarks.append(
                f"A cold first call takes {gain.ratio:,.1f} times as long ({_interval(gain)}). {load}."
            )
            remarks += [_CAUSES] * (not gain.measurable or gain.ratio < 1)
        if WITH in self.arms:
            warm = self.arms[WITH]
            times = warm["first_call_ms"] / warm["steady_ms"]
            remarks.append(
                f"A warmed first call takes {times:.1f} times a steady one. "
                "An idle machine answers slower even when warm; both arms wait alike."
            )
            remarks += list(
                dict.fromkeys(filter(None, [reload.get("evidence") for reload in warm["reloads"]]))
            )[-1:]
        return remarks

    def _figures(self) -> dict[str, Any]:
        return {"arms": {WITHOUT: None, WITH: None} | self.arms, "gain": self._gain and self._gain._asdict()}

    def figure(self) -> Any:
        return charts.cold_vs_warm(self.arms)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "arm": charts.ARMS[name].label,
                "first call": duration(arm["first_call_ms"]),
                "interval": " to ".join(map(duration, arm["first_call_interval_ms"])),
                "steady": duration(arm["steady_ms"]),
                "load": duration(arm["load_ms"]),
                "reloads": len(arm["reloads"]),
                "failed calls": arm["failed"],
            }
            for name, arm in self.arms.items()
        ]


class Swap(Run):
    title = "Swap timeline"

    @cached_property
    def arms(self) -> dict[str, Any]:
        arms = {}
        for name, unordered in self.series.items():
            calls = sorted(unordered, key=lambda call: call.t)
            events: list[dict[str, Any]] = [
                {"t": t, "what": what, "version": version}
                for series, t, what, version in self.measured.events
                if series == name
            ]
            firsts = {call.version: call.t for call in reversed(calls) if call.version}
            known = {event["version"] for event in events} | set(sorted(firsts, key=firsts.__getitem__)[:1])
            events += [
                {"t": t, "what": "available", "version": version}
                for version, t in firsts.items()
                if version not in known
            ]
            arms[name] = {
                "late": sum(
                    call.ms > self.measured.settings["deadline_ms"] and not call.error for call in calls
                ),
                "failed": sum(bool(call.error) for call in calls),
                "worst_ms": max(call.ms for call in calls),
                "sent_on_time": sum(call.lag_ms <= _ON_TIME_MS for call in calls) / len(calls),
                "events": sorted(events, key=lambda event: event["t"]),
                "calls": [
                    {"t": call.t, "ms": call.ms, "version": call.version, "error": call.error}
                    for call in calls
                ],
            }
        return arms

    def _headline(self) -> str:
        parts = [
            f"{charts.ARMS[name].label.lower()}, {arm['late']:,} late and {arm['failed']:,} failed of "
            f"{len(arm['calls']):,}"
            for name, arm in self.arms.items()
        ]
        return f"Against a {self.measured.settings['deadline_ms']:g} ms deadline: {'; '.join(parts)}."

    def _remarks(self) -> list[str]:
        remarks = _error_remarks(self.measured.calls)
        if (on_time := min(arm["sent_on_time"] for arm in self.arms.values())) < 0.95:
            remarks.append(
                f"Only {percent(on_time)} of calls left within {_ON_TIME_MS} ms of schedule, so the client "
                "was a limit too. That wait counts in their latency."
            )
        if len(self.arms) == 1 and not self.partial:
            remarks.append("Only one arm was measured.")
        if len(self.arms) == 2 and self.arms[WITH]["late"] >= self.arms[WITHOUT]["late"] > 0:
            remarks.append(
                f"Warmup did not reduce the late calls. {_CAUSES} Loading also takes processor time from "
                "the old version."
            )
        if not any(arm["events"] for arm in self.arms.values()):
            remarks.append("Neither the status nor the replies showed a change of version.")
        return remarks + [
            block.facts["evidence"]
            for block in self.measured.blocks
            if block.series == WITH and block.facts["evidence"]
        ]

    @property
    def went_well(self) -> bool:
        late = any(arm["late"] or arm["failed"] for name, arm in self.arms.items() if name != WITHOUT)
        return not (self.partial or late)

    def _figures(self) -> dict[str, Any]:
        return {"arms": {WITHOUT: None, WITH: None} | self.arms}

    def figure(self) -> Any:
        return charts.swap(self.arms, self.measured.settings["deadline_ms"])

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "arm": charts.ARMS[name].label,
                "calls": len(arm["calls"]),
                "late": arm["late"],
                "failed": arm["failed"],
                "worst call": duration(arm["worst_ms"]),
            }
            for name, arm in self.arms.items()
        ]


class Sweep(Run):
    title = "Sweep"

    @cached_property
    def points(self) -> list[dict[str, Any]]:
        points = []
        for series, _, facts in self.measured.blocks:
            if series != FIRST:
                times = [call.ms for call in self.series.get(series, []) if not call.error]
                percentiles = np.percentile(times, [50, 95, 99]).tolist() if times else [None] * 3
                points.append(
                    {key: facts[key] for key in ("batch_size", "concurrency")}
                    | dict(zip(("p50_ms", "p95_ms", "p99_ms"), percentiles, strict=True))
                    | {"rows_per_s": len(times) * facts["batch_size"] / facts["seconds"], "calls": len(times)}
                    | {
                        "failed": len(self.series.get(series, [])) - len(times),
                        "client_limited": facts["client_cpu"] > _BUSY_CLIENT,
                    }
                )
        return points

    @property
    def first_calls(self) -> list[dict[str, Any]]:
        return [block.facts for block in self.measured.blocks if block.series == FIRST]

    def _headline(self) -> str:
        if not (answered := [point for point in self.points if point["calls"]]):
            return "No measured call was answered."
        best = max(answered, key=lambda point: point["rows_per_s"])
        return (
            f"The most is {best['rows_per_s']:,.0f} rows a second, at batch size {best['batch_size']} with "
            f"{count(best['concurrency'], 'call')} at once; p99 is then {duration(best['p99_ms'])}."
        )

    def _remarks(self) -> list[str]:
        remarks = _error_remarks(self.measured.calls)
        if limited := sum(point["client_limited"] for point in self.points):
            remarks.append(
                f"At {count(limited, 'point')} the client used over {percent(_BUSY_CLIENT)} of a core: "
                "it, not the server, was the limit."
            )
        slowest = max((call["ms"] for call in self.first_calls), default=0)
        unmeasured = count(self.measured.settings["unmeasured"], "unmeasured call")
        return [
            *remarks,
            f"Each point follows {unmeasured}. The first calls at {count(len(self.first_calls), 'shape')} "
            f"are kept apart; the slowest took {duration(slowest)}.",
        ]

    def _figures(self) -> dict[str, Any]:
        return {"points": self.points, "first_calls": self.first_calls}

    def figure(self) -> Any:
        return charts.sweep(self.points)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"batch size": point["batch_size"], "at once": point["concurrency"]}
            | {key: point["calls"] and duration(point[f"{key}_ms"]) for key in ("p50", "p95", "p99")}
            | {
                "rows a second": f"{point['rows_per_s']:,.0f}",
                "calls": point["calls"],
                "failed": point["failed"],
            }
            | {"limit": "the client" * point["client_limited"]}
            for point in self.points
        ]


class Comparison(Run):
    title = "Comparison"

    @cached_property
    def sides(self) -> list[dict[str, Any]]:
        names = dict(zip("AB", self.measured.settings["sides"], strict=True))
        return [
            {
                "name": f"{series}: {names[series]}",
                "p50_ms": median(call.ms for call in calls),
                "failed": sum(bool(call.error) for call in calls),
                "blocks_ms": [median(times) for times in _blocks(calls).values()],
            }
            for series, calls in sorted(self.series.items())
        ]

    @property
    def differences(self) -> list[dict[str, Any]]:
        return [item for block in self.measured.blocks for item in block.facts.get("differences", [])]

    @cached_property
    def _ratio(self) -> stats.Ratio | None:
        """How many times as fast B is as A."""
        return stats.ratio(*(side["blocks_ms"] for side in self.sides)) if len(self.sides) == 2 else None

    def _headline(self) -> str:
        if not (ratio := self._ratio):
            return "Only one side was measured."
        times = f"A takes {duration(self.sides[0]['p50_ms'])} and B {duration(self.sides[1]['p50_ms'])}"
        verdict = f"no measurable difference (ratio {ratio.ratio:.2f}, {_interval(ratio)})"
        if ratio.measurable:
            faster = "B" if ratio.ratio > 1 else "A"
            verdict = (
                f"{faster} is {max(ratio.ratio, 1 / ratio.ratio):,.2f} times as fast "
                f"({_interval(ratio, faster == 'A')})"
            )
        return f"{times}: {verdict}. {difference_summary(self.differences)}"

    def _remarks(self) -> list[str]:
        busy = (
            max((block.facts.get("client_cpu", 0) for block in self.measured.blocks), default=0)
            > _BUSY_CLIENT
        )
        return (
            _error_remarks(self.measured.calls)
            + ["Most of each call's time was the client's own, which hides a difference."] * busy
        )

    def _figures(self) -> dict[str, Any]:
        largest = max(
            (item["largest"] for item in self.differences if item["largest"] is not None), default=None
        )
        ratio = self._ratio._asdict() if self._ratio else {}
        return {"sides": self.sides, **ratio, "differences": self.differences, "largest_difference": largest}

    def figure(self) -> Any:
        return charts.comparison(self.sides)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "side": side["name"],
                "p50": duration(side["p50_ms"]),
                "blocks": len(side["blocks_ms"]),
                "failed calls": side["failed"],
            }
            for side in self.sides
        ]


KINDS: dict[str, type[Run]] = {"cold_vs_warm": ColdWarm, "swap": Swap, "sweep": Sweep, "compare": Comparison}
