"""Operators and the graph. Imports NumPy only."""
