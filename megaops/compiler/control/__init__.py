"""Compiles a graph that has loops or branches to control code, which ext/runtime/control.c runs.

Scalars and small arrays live in registers. Stretches of work on large arrays of fixed shape go through the
usual pipeline, and are launched. Where a length is only known as the code runs, the work becomes loops over
elements.
"""
