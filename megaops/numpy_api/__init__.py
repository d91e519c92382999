"""NumPy's functions and operators on traced arrays."""
