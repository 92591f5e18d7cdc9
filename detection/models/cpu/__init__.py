"""Shortcuts that pay only on a CPU. Each gives the result of the plain computation."""
