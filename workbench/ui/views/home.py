"""Where do I start?"""

import streamlit as st

from workbench.latency import journal, start
from workbench.ui import model_picker, widgets
from workbench.ui.workspace import Workspace

_STEPS = {
    "1_Inspect": "See what it takes",
    "2_Requests": "Turn your table into requests",
    "3_Warmup": "Write and audit the warmup",
    "4_Call": "Call a server",
    "5_Latency": "Measure cold against warm",
}


def draw(work: Workspace) -> None:
    st.markdown(
        "A freshly loaded model answers its first calls up to hundreds of times slower, so rollouts time "
        "out. Write the warmup file that cures that, check it, and see the difference over real reloads."
    )
    with widgets.errors():
        _leftovers()
    if st.button(
        "Run the sample to its chart", type="primary", icon=":material/play_arrow:", disabled=bool(work.job)
    ):
        work.open_sample("recommender")
        assert work.model
        work.job = start.cold_vs_warm(work.model, work.requests([1]), 5, 30, None, start.Reload())
        st.session_state["latency view"] = "Cold against warm"
        st.switch_page("pages/5_Latency.py")
    st.subheader("Open a model", anchor=False)
    model_picker.draw(work)
    if work.model:
        widgets.lead(work.model.summary, "success")
        with st.container(horizontal=True):
            for page, label in _STEPS.items():
                st.page_link(f"pages/{page}.py", label=label)


def _leftovers() -> None:
    if found := journal.leftovers():
        widgets.lead(
            f"An experiment was killed before it could tidy up. It left {'; '.join(found)}.", "warning"
        )
        if st.button("Remove what it left"):
            journal.clean()
            st.rerun()
