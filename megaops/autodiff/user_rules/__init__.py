"""Gradients that the user wrote."""
