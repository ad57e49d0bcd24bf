"""The command line. A command parses, calls the library and prints; heavy imports wait until it runs."""

import atexit
import gc
import os
import sys

import typer

from workbench.cli import app_commands, latency, models, servers, warmup
from workbench.cli.options import grouped
from workbench.errors import WorkbenchError


def _group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


app = _group("Inspect served models, write and audit warmup files, and measure cold against warm latency.")
_PASSED_ON = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
for _command in (
    app_commands.ui, app_commands.samples,
    models.inspect, models.diff, models.wrap, models.requests,
    servers.call, servers.config,
    latency.latency, latency.swap, latency.sweep, latency.compare, latency.run, latency.clean,
):  # fmt: skip
    app.command()(grouped(_command))
app.command(context_settings=_PASSED_ON)(servers.serve)
for _name, _help, _commands in (
    ("warmup", "Write, audit and browse warmups.", warmup.COMMANDS),
    ("servers", "Save and test servers.", servers.COMMANDS),
    ("runs", "Reopen and export saved runs.", latency.RUN_COMMANDS),
):
    app.add_typer(_commands_app := _group(_help), name=_name)
    for _word, _command in _commands.items():
        _commands_app.command(_word)(grouped(_command))


class _NoPandas:
    """pyarrow imports pandas if it can. That takes longer than most commands, and none needs it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _start_quickly() -> None:
    sys.meta_path.insert(0, _NoPandas())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin, and we multiply nothing.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own takes long to get its pages.
    # Looking for cycles among what the imports make, as they run and at exit, costs a fifth of a command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main() -> None:
    if sys.argv[1:2] != ["ui"]:
        _start_quickly()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="workbench")
    except WorkbenchError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
