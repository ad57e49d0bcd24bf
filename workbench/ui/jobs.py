"""The experiment that a tab is running. It goes on in its own process, whichever page is shown."""

import streamlit as st

from workbench.ui import widgets
from workbench.ui.workspace import Workspace


def collect(work: Workspace) -> None:
    if work.job and (run := work.job.result):
        work.runs[run.title], work.job = run, None


@st.fragment(run_every=1)
def progress(work: Workspace, draw: bool) -> None:
    job = work.job
    if not job or job.result:
        st.rerun()
    share, text = job.progress
    with st.container(horizontal=draw, vertical_alignment="bottom"):
        st.progress(share, "Cancelling, and undoing every change" if job.cancelled else text)
        st.button("Cancel", on_click=job.cancel, disabled=job.cancelled, key="cancel job")
    if draw and (run := job.so_far()).measured.calls:
        widgets.chart(run.figure(), "live")
