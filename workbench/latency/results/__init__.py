"""Each kind of run: its figures, its sentence and its chart."""

from workbench.latency.results.cold_warm import ColdWarm
from workbench.latency.results.comparison import Comparison
from workbench.latency.results.run import Run
from workbench.latency.results.swap import Swap
from workbench.latency.results.sweep import Sweep

KINDS: dict[str, type[Run]] = {"cold_vs_warm": ColdWarm, "swap": Swap, "sweep": Sweep, "compare": Comparison}
