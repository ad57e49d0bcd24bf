"""Experiments. Each runs in a process of its own, and is saved when it ends."""
