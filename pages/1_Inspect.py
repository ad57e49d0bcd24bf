"""What a model takes and returns."""

from workbench.ui import shell
from workbench.ui.views import inspect

with shell.page("Inspect") as work:
    inspect.draw(work)
