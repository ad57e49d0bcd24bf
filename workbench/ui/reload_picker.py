"""Choosing where and how a model is reloaded, and agreeing to what that changes."""

from dataclasses import replace
from typing import Any

import streamlit as st

from workbench.errors import WorkbenchError
from workbench.latency import rollouts, start
from workbench.models.model import Model
from workbench.recipes import snippets
from workbench.ui import server_picker, widgets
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


def choose(work: Workspace, model: Model, swap: bool) -> tuple[str | None, start.Reload, bool]:
    """The server (None for a local one), the way, and whether the user has agreed to it."""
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
    if way == "folder":
        asked["folder"] = ("Folder that the server reads", "The model's own")
        asked["metrics_url"] = ("Its metrics page", "Optional")
    elif way == "config":
        asked["folder"] = ("Folder that the server reads", "Optional: for both arms")
        asked["config"] = ("Its whole models.config", "A path")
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


def as_code(
    function: str, options: dict[str, Any], server: str | None, reload: start.Reload
) -> tuple[dict[str, Any], str]:
    """The command's flags, and the call in Python."""
    how = {key: value for key, value in vars(reload).items() if value and value != "local"}
    flags = {"reload" if key == "way" else key: value for key, value in how.items()}
    python = snippets.call(
        function,
        "model",
        "requests",
        *([f"reload={snippets.call('wb.Reload', **how)}"] if how else []),
        server=server,
        **options,
    )
    return {**options, "server": server, **flags}, python
