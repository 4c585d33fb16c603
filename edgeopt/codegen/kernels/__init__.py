"""The kernels: loops over views, with no instruction set in them.

Each is plain data that a `plan_` function decides, and that its `emit` only writes out.
"""
