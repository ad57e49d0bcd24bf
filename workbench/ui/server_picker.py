"""Choosing a server, and running the local one."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from workbench.errors import WorkbenchError
from workbench.local.launcher import LocalServer, serve
from workbench.models import open_model, staging
from workbench.models.model import Model, version_number
from workbench.servers import protocol_class, resolved
from workbench.servers.saved import saved_servers
from workbench.ui import widgets
from workbench.ui.workspace import LOCAL, Workspace


class Choice(NamedTuple):
    server: str
    name: str
    version: int | None
    label: str | None


def server(work: Workspace, key: str, label: str = "Server", main: bool = True) -> str:
    """The `main` choice is the one that the sidebar shows, and that other pages start from."""
    names = list(dict.fromkeys([LOCAL, *saved_servers(), work.server_name]))
    widget = f"{key} server {work.server_name}"
    chosen = st.selectbox(
        label,
        names,
        names.index(work.server_name),
        key=widget,
        accept_new_options=True,
        help="Choose one, or type host:port or a URL.",
    )
    if main and chosen and chosen != work.server_name:
        work.server_name = chosen
        st.rerun()
    return chosen or LOCAL


def choose(work: Workspace, key: str, label: str = "Server", main: bool = True) -> Choice:
    """A server, a model's name on it, and a version where its protocol has them."""
    assert work.model
    with st.container(horizontal=True):
        chosen = server(work, key, label, main)
        settings = None if chosen == LOCAL else resolved(chosen)
        can = (
            protocol_class(settings).can if settings and settings.address.protocol else {"versions", "labels"}
        )
        fixed = chosen == LOCAL or "versions" not in can
        name = st.text_input(
            "Model name", work.model.name, key=f"{key} name {work.edition}", disabled=fixed, **widgets.KEEP
        )
        which = st.text_input(
            "Version or label" if "labels" in can else "Version",
            key=f"{key} version",
            placeholder="latest",
            disabled="versions" not in can,
            **widgets.KEEP,
        )
    which = which.strip() if "versions" in can else ""
    version = version_number(which)
    return Choice(
        chosen,
        work.model.name if fixed else name.strip(),
        version,
        which if which and version is None else None,
    )


def local(work: Workspace) -> bool:
    """Whether the local server holds the open model. If not, says why and offers to start it."""
    running, model = work.local, work.model
    if running and not running.alive:
        widgets.lead("The local server died. This is the end of its log.", "error")
        widgets.code(running.log()[-3000:], "text")
    elif running and (
        not model
        or (running.sources[0].fingerprint == model.fingerprint and running.sources[0].name == model.name)
    ):
        return True
    if not model:
        st.caption("Open a SavedModel or a frozen graph, and the local server can run it.")
        return False
    try:
        staging.check_runs_locally(model)
    except WorkbenchError as error:
        widgets.lead(f"{error} Choose or add that server here.")
        return False
    if st.button(
        "Restart the local server" if running else "Start the local server",
        icon=":material/play_arrow:",
        type="primary",
    ):
        with widgets.errors():
            start(work, model)
            st.rerun()
    return False


def start(work: Workspace, model: Model) -> None:
    """The version before the open one is served too, so that the two can be compared."""
    work.stop_local()
    older = [path for path in work.other_versions if int(Path(path).name) < (model.version or 0)][:1]

    def load(_: widgets.Ticker) -> LocalServer:
        with suppress(WorkbenchError):  # A broken old version must not keep this one from being served.
            if older:
                return serve(model, replace(open_model(older[0], tags=list(model.tags)), name=model.name))
        return serve(model)

    work.local = widgets.waited("Loading the model", load)
