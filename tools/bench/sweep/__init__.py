"""Looks for cliffs: times each compiled function and many idioms against NumPy, on fresh values each call."""
