"""Rewrites from graph to graph. None changes the graph it is given."""
