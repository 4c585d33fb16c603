"""Measurements against the stock tools. Run each as `python -m benchmarks.NAME`."""
