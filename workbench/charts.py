"""Plotly figures for pages, notebooks and reports alike. Cold and warm differ in shape as well as colour."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from workbench.text import duration


class Look(NamedTuple):
    label: str
    colour: str
    symbol: str
    dash: str = "solid"


COLD, WARM, NEUTRAL, FAILED = "#2F7FD8", "#E8850C", "#8A929C", "#D6336C"
ARMS = {
    "without_warmup": Look("Without warmup", COLD, "diamond", "dash"),
    "with_warmup": Look("With warmup", WARM, "circle"),
    "observed": Look("Observed", "#14A394", "square"),
}
_OTHERS = ("#14A394", "#9467BD", "#8C6D31", "#C0579F", "#7F7F7F", "#8FA31E")
_SYMBOLS = ("circle", "square", "triangle-up", "cross", "star", "hexagon")
MOST_POINTS = 3000


def _figure(rows: int = 1, columns: int = 1, height: int = 400, **layout: Any) -> Any:
    from plotly.subplots import make_subplots

    figure = make_subplots(rows, columns, **layout)
    figure.update_annotations(font_size=14)
    legend = {"orientation": "h", "yref": "container", "y": 1, "yanchor": "top", "x": 0}
    return figure.update_layout(
        height=height, margin={"l": 60, "r": 20, "t": 70, "b": 50}, legend=legend, template="plotly_white"
    )


def _other(index: int, label: str) -> Look:
    return Look(escape(label), _OTHERS[index % len(_OTHERS)], _SYMBOLS[index % len(_SYMBOLS)])


def _draw(
    figure: Any, look: Look, x: Any, y: Any, mode: str = "lines+markers", size: int = 7, **trace: Any
) -> None:
    marker = {"color": look.colour, "symbol": look.symbol, "size": size}
    line = {"color": look.colour, "dash": look.dash, "width": 2}
    figure.add_scatter(
        x=x, y=y, mode=mode, name=look.label, legendgroup=look.label, marker=marker, line=line, **trace
    )


def _log_axis(figure: Any, title: str, **place: int) -> None:
    ticks = [step * 10.0**power for power in range(-2, 7) for step in (1, 3)]
    figure.update_yaxes(
        type="log", title_text=title, tickvals=ticks, ticktext=[f"{tick:,.10g}" for tick in ticks], **place
    )


def thinned(values: np.ndarray, most: int = MOST_POINTS) -> np.ndarray:
    """The places of at most `most` values: the highest and the lowest of each stretch."""
    if len(values) <= most:
        return np.arange(len(values))
    stretches = np.array_split(np.arange(len(values)), most // 2)
    return np.unique([part[pick(values[part])] for part in stretches for pick in (np.argmin, np.argmax)])


def cold_vs_warm(arms: Mapping[str, Any]) -> Any:
    titles = ("Each call after a reload", "First call and steady state (ms)", "Load time (ms)")
    figure = _figure(1, 3, column_widths=[0.52, 0.31, 0.17], subplot_titles=titles, horizontal_spacing=0.06)
    for name, arm in arms.items():
        look, series = ARMS[name], [np.array(reload["calls_ms"]) for reload in arm["reloads"]]
        for times in series:
            kept = thinned(times, MOST_POINTS // len(series))
            _draw(
                figure,
                look,
                kept + 1,
                times[kept],
                "markers",
                5,
                opacity=0.35,
                showlegend=False,
                row=1,
                col=1,
            )
        middle = np.median([times[: min(map(len, series))] for times in series], axis=0)
        kept = thinned(middle)
        _draw(figure, look, kept + 1, middle[kept], size=6, row=1, col=1)
        bars = {
            2: {"First call": arm["first_call_ms"], "Steady": arm["steady_ms"]},
            3: {"Load": arm["load_ms"]},
        }
        for column, values in bars.items():
            figure.add_bar(
                x=list(values),
                y=list(values.values()),
                text=[duration(value).removesuffix(" ms") for value in values.values()],
                textposition="outside",
                cliponaxis=False,
                marker={
                    "color": look.colour,
                    "pattern": {
                        "shape": "/" if look.dash == "dash" else "",
                        "fillmode": "overlay",
                        "solidity": 0.2,
                    },
                },
                name=look.label,
                legendgroup=look.label,
                showlegend=False,
                row=1,
                col=column,
            )
    _log_axis(figure, "Latency (ms, log scale)", row=1, col=1)
    figure.update_xaxes(title_text="Call number", row=1, col=1)
    for column in (2, 3):
        figure.update_yaxes(showticklabels=False, showgrid=False, row=1, col=column)
    return figure


def swap(arms: Mapping[str, Any], deadline_ms: float, most_points: int = MOST_POINTS) -> Any:
    titles = [
        f"{ARMS[name].label}: {arm['late']:,} late, {arm['failed']:,} failed" for name, arm in arms.items()
    ]
    rows = max(len(arms), 1)
    figure = _figure(
        rows,
        1,
        150 + 210 * rows,
        shared_xaxes=True,
        shared_yaxes="all",
        subplot_titles=titles,
        vertical_spacing=0.14,
    )
    for row, (name, arm) in enumerate(arms.items(), 1):
        groups: dict[Any, list[tuple[float, float]]] = {}
        for call in arm["calls"]:
            groups.setdefault(None if call["error"] else call["version"] or "", []).append(
                (call["t"], call["ms"])
            )
        versions = [version for version in groups if version is not None]
        for version, points in groups.items():
            look = ARMS[name]._replace(label=f"Version {escape(version)}" if version else "Answered")
            if version is None:
                look = Look("Failed", FAILED, "x")
            elif version != versions[-1]:
                look = Look(
                    f"{look.label} (old)", NEUTRAL, _SYMBOLS[(versions.index(version) + 1) % len(_SYMBOLS)]
                )
            t, ms = np.array(points).T
            kept = thinned(ms, most_points)
            _draw(figure, look, t[kept], ms[kept], "markers", 5, row=row, col=1)
        figure.add_hline(deadline_ms, line={"color": FAILED, "dash": "dot", "width": 1.5}, row=row, col=1)
        # An annotation's place on a log axis is the logarithm.
        place = {
            "x": 0,
            "xref": "x domain",
            "xanchor": "left",
            "y": np.log10(deadline_ms),
            "yanchor": "bottom",
        }
        figure.add_annotation(
            text=f"deadline {deadline_ms:g} ms", showarrow=False, font_color=FAILED, row=row, col=1, **place
        )
        _bands(figure, row, arm["events"], max((call["t"] for call in arm["calls"]), default=0))
    _log_axis(figure, "Latency (ms)")
    return figure.update_xaxes(title_text="Seconds", row=rows, col=1)


def _bands(figure: Any, row: int, events: Sequence[Mapping[str, Any]], end: float) -> None:
    tints = {
        "loading": "rgba(148,103,189,0.16)",
        "available": "rgba(20,163,148,0.09)",
        "unloading": "rgba(138,146,156,0.45)",
    }
    for index, event in enumerate(events[:40]):
        if event["what"] in tints:
            until = next(
                (later["t"] for later in events[index + 1 :] if later["version"] == event["version"]), end
            )
            corner = {"loading": "top left", "available": "top right", "unloading": "bottom left"}[
                event["what"]
            ]
            band = {
                "fillcolor": tints[event["what"]],
                "line_width": 0,
                "layer": "below",
                "annotation_position": corner,
            }
            figure.add_vrect(
                event["t"],
                max(until, event["t"] + end / 400),
                annotation_text=event["what"],
                row=row,
                col=1,
                **band,
            )


def sweep(points: Sequence[Mapping[str, Any]]) -> Any:
    titles = ("Latency: p50, with p95 and p99 above it", "Rows per second")
    figure = _figure(1, 2, subplot_titles=titles, horizontal_spacing=0.1)
    for index, callers in enumerate(sorted({point["concurrency"] for point in points})):
        look = _other(index, f"{callers} at once")
        line = [point for point in points if point["concurrency"] == callers and point["p50_ms"] is not None]
        sizes = [str(point["batch_size"]) for point in line]
        _draw(figure, look, sizes, [point["p50_ms"] for point in line], row=1, col=1)
        for key, dash in (("p95_ms", "dash"), ("p99_ms", "dot")):
            tail: dict[str, Any] = {
                "opacity": 0.55,
                "showlegend": False,
                "hovertext": key[:3],
                "row": 1,
                "col": 1,
            }
            _draw(figure, look._replace(dash=dash), sizes, [point[key] for point in line], size=4, **tail)
        _draw(figure, look, sizes, [point["rows_per_s"] for point in line], showlegend=False, row=1, col=2)
    _log_axis(figure, "ms, log scale", row=1, col=1)
    return figure.update_xaxes(title_text="Batch size", type="category").update_yaxes(
        rangemode="tozero", row=1, col=2
    )


def comparison(sides: Sequence[Mapping[str, Any]]) -> Any:
    figure = _figure(subplot_titles=["Median latency of each block"])
    for index, side in enumerate(sides):
        _draw(
            figure, _other(index, side["name"]), list(range(1, len(side["blocks_ms"]) + 1)), side["blocks_ms"]
        )
    return figure.update_xaxes(title_text="Block", dtick=1).update_yaxes(title_text="ms", rangemode="tozero")


def coverage(traffic: Sequence[Mapping[str, Any]], records: Sequence[Mapping[str, Any]]) -> Any:
    sizes, lengths = (
        sorted({cell[key] or 0 for cell in [*traffic, *records]}) for key in ("batch_size", "length")
    )
    heat = np.zeros((len(sizes), len(lengths)))
    row_of, column_of = ({value: index for index, value in enumerate(axis)} for axis in (sizes, lengths))
    for cell in traffic:
        heat[row_of[cell["batch_size"]], column_of[cell["length"] or 0]] += cell["requests"]
    figure = _figure(height=min(190 + 45 * len(sizes), 520))
    figure.add_heatmap(
        x=list(map(str, lengths)),
        y=list(map(str, sizes)),
        z=np.where(heat > 0, heat, np.nan),
        colorscale=["rgba(138,146,156,0.15)", "rgba(138,146,156,0.85)"],
        zmin=0,
        xgap=2,
        ygap=2,
        colorbar={"title": "Requests", "thickness": 12},
        hovertemplate="length %{x}, batch size %{y}: %{z} requests<extra></extra>",
        hoverongaps=False,
    )
    missed = [cell for cell in traffic if not cell["warm"]]
    for look, cells in (
        (Look("Warmup record", WARM, "circle"), records),
        (Look("Left cold", COLD, "diamond-open"), missed),
    ):
        marks = sorted({(cell["length"] or 0, cell["batch_size"]) for cell in cells})
        _draw(
            figure,
            look,
            [str(x) for x, _ in marks],
            [str(y) for _, y in marks],
            "markers",
            13 if len(lengths) < 40 else 6,
            showlegend=True,
        )
    figure.update_layout(margin_t=40).update_xaxes(
        title_text="Sequence length", type="category", showgrid=False
    )
    return figure.update_yaxes(title_text="Batch size", type="category", showgrid=False)


def overlay(figures: Mapping[str, Any]) -> Any:
    """The traces of several figures of one kind on the axes of the first, told apart by their symbols."""
    (_, first), *_ = figures.items()
    merged = type(first)(layout=first.layout).update_layout(
        height=first.layout.height + 25 * len(figures), margin_t=70 + 25 * len(figures)
    )
    for index, (name, figure) in enumerate(figures.items()):
        for trace in figure.data:
            label = f"{escape(name)}: {trace.name}"
            merged.add_trace(
                trace.update(name=label, legendgroup=label, opacity=(trace.opacity or 1) * 0.7**index)
            )
            if trace.type == "scatter" and index:
                merged.data[-1].update(marker_symbol=f"{_SYMBOLS[index % len(_SYMBOLS)]}-open", marker_size=9)
    return merged
