"""Passes on core nodes that know nothing of the machine."""
