"""Turns Python's own loops and branches into `Loop` and `Branch` steps.

The function's source is rewritten so that each such statement asks a *driver* what to run. Where the
condition is known, a driver does just what Python would. Otherwise it has each side, or the body, traced in a
region.
"""
