"""From a table to requests."""

from workbench.ui import shell
from workbench.ui.views import requests

with shell.page("Requests") as work:
    requests.draw(work)
