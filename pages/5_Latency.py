"""Cold against warm, swaps, sweeps and comparisons."""

from workbench.ui import shell
from workbench.ui.views import latency

with shell.page("Latency") as work:
    latency.draw(work)
