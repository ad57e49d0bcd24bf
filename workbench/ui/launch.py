"""Starts Streamlit from any folder."""

from pathlib import Path

from streamlit.web import cli


def start(script: Path, port: int | None) -> None:
    """The config beside the script says the same; as flags, no environment variable can undo it."""
    flags = [
        "--server.address=127.0.0.1",
        "--browser.gatherUsageStats=false",
        *([f"--server.port={port}"] if port else []),
    ]
    cli.main(["run", str(script), *flags], prog_name="workbench ui")
