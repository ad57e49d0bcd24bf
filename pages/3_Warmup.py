"""Plan, write and audit a warmup."""

from workbench.ui import shell
from workbench.ui.views import warmup

with shell.page("Warmup") as work:
    warmup.draw(work)
