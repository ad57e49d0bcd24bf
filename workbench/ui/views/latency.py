"""What does a rollout cost, and does warmup cure it?"""

from functools import partial

import streamlit as st

from workbench.latency import store
from workbench.recipes import snippets
from workbench.ui import jobs, model_picker, run_view, table_picker, widgets
from workbench.ui.experiment_forms import FORMS
from workbench.ui.workspace import Workspace


def draw(work: Workspace) -> None:
    st.session_state.setdefault("latency view", "Cold against warm")
    view = st.segmented_control(
        "Experiment",
        [*FORMS, "Saved runs"],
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
        form = FORMS[view](work, work.model)
        if st.button("Measure", type="primary", icon=":material/play_arrow:", disabled=not form.ready):
            work.job = form.begin()
            st.rerun()
        recipe = work.recipe_for(batch_sizes=form.batch_sizes)
        command = snippets.command(form.words, snippets.data_options(recipe) | form.options)
        widgets.equivalents(command, f"{work.opening}\n{snippets.building(recipe)}\n{form.python}.figure()")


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
