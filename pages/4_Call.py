"""Send rows to a server."""

from workbench.ui import shell
from workbench.ui.views import call

with shell.page("Call") as work:
    call.draw(work)
