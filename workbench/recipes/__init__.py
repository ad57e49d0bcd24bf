"""Saved work: a recipe, the gate that repeats it, and the same work as commands, Python or a notebook."""
