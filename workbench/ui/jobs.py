"""The experiment that a tab is running. It goes on in its own process, whichever page is shown."""

import streamlit as st

from workbench import charts
from workbench.latency.results import Swap
from workbench.ui import widgets
from workbench.ui.workspace import Workspace

_LIVE_POINTS = 60


def collect(work: Workspace) -> None:
    if work.job and (run := work.job.result):
        work.runs[run.title], work.job = run, None


def progress(work: Workspace, draw: bool) -> None:
    """Drawing takes processor time from what is measured, so only a timeline is drawn, and seldom."""
    st.fragment(_bar, run_every=1)(work, draw)
    if draw and work.job and isinstance(work.job.so_far(), Swap):
        st.fragment(_timeline, run_every=2)(work)


def _bar(work: Workspace, wide: bool) -> None:
    job = work.job
    if not job or job.result:
        st.rerun()
    share, text = job.progress
    with st.container(horizontal=wide, vertical_alignment="bottom"):
        st.progress(share, "Cancelling, and undoing every change" if job.cancelled else text)
        st.button("Cancel", on_click=job.cancel, disabled=job.cancelled, key="cancel job")


def _timeline(work: Workspace) -> None:
    if work.job and (run := work.job.so_far()).measured.calls:
        widgets.chart(charts.swap(run.arms, run.measured.settings["deadline_ms"], _LIVE_POINTS), "live")
