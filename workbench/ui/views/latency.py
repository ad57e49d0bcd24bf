"""What does a rollout cost, and does warmup cure it?"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import streamlit as st

from workbench import limits
from workbench.data import build_requests
from workbench.errors import WorkbenchError
from workbench.latency import rollouts, start, store
from workbench.latency.experiment import Experiment
from workbench.latency.steady import Side
from workbench.models import open_model
from workbench.models.model import Model
from workbench.recipes import snippets
from workbench.ui import jobs, model_picker, run_view, server_picker, table_picker, widgets
from workbench.ui.workspace import LOCAL, Workspace

_WAYS = {
    "local": "A new version, on a server that stays up",
    "restart": "A restart of the whole process",
    "folder": "Stage versions in the server's model folder",
    "config": "A temporary model, by config reload",
    "side-by-side": "A copy under a temporary name",
    "unload": "Unload and load the model in service",
    "watch": "Change nothing: watch my own rollout",
}


class Form(NamedTuple):
    begin: Callable[[], Experiment[Any]]
    words: list[str]  # of the command
    options: dict[str, Any]
    batch_sizes: list[int]
    python: str
    ready: bool = True


def draw(work: Workspace) -> None:
    forms = {
        "Cold against warm": _cold_vs_warm,
        "Swap timeline": _swap,
        "Sweep": _sweep,
        "Comparison": _compare,
    }
    st.session_state.setdefault("latency view", "Cold against warm")
    view = st.segmented_control(
        "Experiment",
        [*forms, "Saved runs"],
        required=True,
        key="latency view",
        label_visibility="collapsed",
        **widgets.KEEP,
    )
    if work.job:
        jobs.progress(work, draw=view != "Saved runs")
    if view == "Saved runs":
        _saved(work)
    elif not work.job and model_picker.required(work):
        assert work.model
        if run := work.runs.get(view):
            run_view.draw(work, run)
            st.subheader("Measure again", anchor=False)
        table_picker.offer(work)
        form = forms[view](work, work.model)
        if st.button("Measure", type="primary", icon=":material/play_arrow:", disabled=not form.ready):
            work.job = form.begin()
            st.rerun()
        recipe = work.recipe_for(batch_sizes=form.batch_sizes)
        command = snippets.command(form.words, snippets.data_options(recipe) | form.options)
        widgets.equivalents(command, f"{work.opening}\n{snippets.building(recipe)}\n{form.python}.figure()")


def _number(label: str, low: int, high: int, usual: int, key: str = "") -> int:
    return int(st.number_input(label, low, high, usual, key=f"latency {label} {key}", **widgets.KEEP))


def _batch_size(work: Workspace) -> int:
    return _number("Batch size", 1, 100_000, work.usual_batch_size, str(work.edition))


def _cold_vs_warm(work: Workspace, model: Model) -> Form:
    st.caption(
        "Reloads the model without and with its warmup, in turn, and times the calls after each reload."
    )
    with st.container(horizontal=True):
        size, reloads, calls = (
            _batch_size(work),
            _number("Reloads in each arm", 1, limits.EXPERIMENT_RELOADS, 5),
            _number("Calls after each", 1, 5000, 30),
        )
    server, reload, ready = _reload(work, model, swap=False)
    work.recipe.latency = replace(work.recipe.latency, reloads=reloads, calls=calls)
    options = {"reloads": reloads, "calls": calls}
    flags, python = _reload_snippets("wb.cold_vs_warm", options, server, reload)

    def begin() -> Experiment[Any]:
        return start.cold_vs_warm(model, work.requests([size]), reloads, calls, server, reload)

    return Form(begin, ["latency", work.recipe.model], {"batch_size": size, **flags}, [size], python, ready)


def _swap(work: Workspace, model: Model) -> Form:
    st.caption(
        "Keeps traffic flowing at a fixed rate while one version gives way to the next, without and with "
        "warmup."
    )
    with st.container(horizontal=True):
        size, rate = _batch_size(work), _number("Calls a second", 1, limits.CALL_RATE, 100)
        seconds, deadline = (
            _number("Seconds in each arm", 1, limits.EXPERIMENT_SECONDS, 6),
            _number("Deadline (ms)", 1, 600_000, 100),
        )
    server, reload, ready = _reload(work, model, swap=True)
    with st.expander("Send the traffic to another model"), st.container(horizontal=True):
        other = st.text_input(
            "Its path" if server is None else "Its name on the server", key="watched"
        ).strip()
        table = st.text_input(
            "Its table", key="watched table", placeholder="A path; else a row is made up"
        ).strip()

    def begin() -> Experiment[Any]:
        watch = None
        if other:
            watched = open_model(other) if server is None else work.server(server).describe(other)
            watch = (
                watched,
                build_requests(watched, table or None, batch_sizes=[size], rows=limits.EXPERIMENT_ROWS),
            )
        return start.swap(model, work.requests([size]), rate, seconds, deadline, server, reload, watch)

    flags, python = _reload_snippets(
        "wb.swap", {"rate": rate, "seconds": seconds, "deadline_ms": deadline}, server, reload
    )
    return Form(
        begin,
        ["swap", work.recipe.model],
        {"batch_size": size, **flags, "watch": other, "watch_data": table},
        [size],
        python,
        ready,
    )


def _reload_snippets(
    function: str, options: dict[str, Any], server: str | None, reload: start.Reload
) -> tuple[dict[str, Any], str]:
    how = {key: value for key, value in vars(reload).items() if value and value != "local"}
    flags = {"reload" if key == "way" else key: value for key, value in how.items()}
    python = snippets.call(
        function,
        "model",
        "requests",
        *[f"reload={snippets.call('wb.Reload', **how)}"] * bool(how),
        server=server,
        **options,
    )
    return {**options, "server": server, **flags}, python


def _reload(work: Workspace, model: Model, swap: bool) -> tuple[str | None, start.Reload, bool]:
    with st.container(horizontal=True):
        chosen = server_picker.server(work, "latency")
        server = None if chosen == LOCAL else chosen
        settings = work.server(server).settings if server else None
        if not (ways := rollouts.ways(model, settings, swap)):
            raise WorkbenchError(
                "Nothing can make this server reload this model. Watch your own rollout on the swap timeline."
            )
        way = st.selectbox("How to reload", ways, format_func=_WAYS.__getitem__, key=f"way {swap}")
    asked = {"name": ("Model name on the server", model.name)} if server else {}
    asked |= (
        {
            "folder": (
                "Folder that the server reads",
                "The model's own" if way == "folder" else "Optional: for both arms",
            )
        }
        if way in ("folder", "config")
        else {}
    )
    asked |= {"config": ("Its whole models.config", "A path")} if way == "config" else {}
    asked |= {"metrics_url": ("Its metrics page", "Optional")} if way == "folder" else {}
    with st.container(horizontal=True):
        given: dict[str, Any] = {
            key: st.text_input(label, key=f"reload {key}", placeholder=hint, **widgets.KEEP).strip() or None
            for key, (label, hint) in asked.items()
        }
    reload = start.Reload(way, **given)
    if not (changes := start.consequences(model, settings, reload, swap)):
        return server, reload, True
    widgets.lead(changes, "warning")
    agreed = st.checkbox("Yes, make these changes", key=f"agree {changes}")
    return server, replace(reload, yes=agreed), agreed


def _side(model: Model, choice: server_picker.Choice) -> tuple[Side, str, str]:
    """The side, and how Python and the command line name it."""
    if choice.server == LOCAL:
        return Side(model), "model", ""
    which = choice.label or choice.version
    python = snippets.call(
        "wb.Side", repr(choice.name), repr(choice.server), version=choice.version, label=choice.label
    )
    return (
        Side(replace(model, name=choice.name), choice.server, choice.version, choice.label),
        python,
        f"{choice.name}{f':{which}' * bool(which)}@{choice.server}",
    )


def _sweep(work: Workspace, model: Model) -> Form:
    st.caption("Percentiles and throughput of a warm model, for each batch size and number of calls at once.")
    with st.container(horizontal=True):
        usual = f"1, {min(model.max_batch_size or 8, 8)}" + ", 32" * (not 0 < model.max_batch_size < 32)
        sizes = widgets.numbers(
            "Batch sizes",
            usual if work.is_batched else str(work.usual_batch_size),
            f"sweep sizes {work.edition}",
        )
        concurrency = widgets.numbers("Calls at once", "1, 2, 4", "sweep concurrency")
        seconds, unmeasured = (
            _number("Seconds at each point", 1, 600, 1),
            _number("Unmeasured calls before each", 0, 10_000, 20),
        )
    side, python, _ = _side(model, choice := server_picker.choose(work, "sweep"))
    options: dict[str, Any] = {"concurrency": concurrency, "seconds": seconds, "unmeasured": unmeasured}
    words = ["sweep", "localhost:8500" if choice.server == LOCAL else choice.server, choice.name]
    flags = {"batch_sizes": sizes, **options, "version": choice.version, "label": choice.label}
    return Form(
        lambda: start.sweep(side, work.requests(sizes), concurrency, seconds, unmeasured),
        words,
        flags,
        sizes,
        snippets.call("wb.sweep", python, "requests", **options),
    )


def _compare(work: Workspace, model: Model) -> Form:
    st.caption(
        "Did my optimised model get any faster? Times A and B in alternating blocks, and compares their "
        "outputs."
    )
    with st.container(horizontal=True):
        size, blocks, calls = (
            _batch_size(work),
            _number("Blocks", 2, limits.EXPERIMENT_RELOADS, 10),
            _number("Calls in each block", 1, 5000, 50),
        )
    first, a_python, a_word = _side(model, server_picker.choose(work, "a", "Server of A"))
    second, b_python, b_word = _side(
        model, choice := server_picker.choose(work, "b", "Server of B", main=False)
    )
    path = (
        st.selectbox("Model B", work.other_versions, accept_new_options=True, placeholder="Type a path")
        if choice.server == LOCAL
        else None
    )

    def begin() -> Experiment[Any]:
        return start.compare(
            [first, Side(open_model(path)) if path else second], work.requests([size]), blocks, calls
        )

    options = {"blocks": blocks, "calls": calls}
    python = snippets.call(
        "wb.compare", a_python, f"wb.open_model({path!r})" if path else b_python, "requests", **options
    )
    return Form(
        begin,
        ["compare", a_word or work.recipe.model, path or b_word or work.recipe.model],
        {"batch_size": size, **options},
        [size],
        python,
    )


def _saved(work: Workspace) -> None:
    if not (names := store.saved_runs()):
        widgets.lead("No run is saved yet. Every run is saved as it ends.")
        return
    chosen = st.multiselect(
        "Choose one to reopen it, or several to overlay them", names, names[:1], max_selections=5
    )
    runs = [work.once("saved run", name, partial(store.open_run, name)) for name in chosen]
    if len(runs) == 1:
        run_view.draw(work, runs[0])
    elif runs:
        widgets.chart(work.once("overlay", runs, lambda: store.overlay(runs)), "overlay")
        widgets.notes(f"{number}. {run.summary}" for number, run in enumerate(runs, 1))
    widgets.table(
        [
            {
                "started": run.measured.started,
                **run.measured.model,
                "server": run.measured.server,
                **run.measured.settings,
                **run.measured.machine,
            }
            for run in runs
        ]
    )
