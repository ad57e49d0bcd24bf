"""Serving Workbench. Start it with `streamlit run app.py`."""

from workbench.ui import shell

shell.navigation().run()
