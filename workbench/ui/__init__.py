"""The app: its shared widgets and state, and in `views/` what each page draws."""
