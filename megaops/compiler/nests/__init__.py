"""Compiles a loop of control code, with all the loops inside it, to one function of machine code."""
