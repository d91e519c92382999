"""Derivatives of loops and branches. Inside a body, the ordinary rules serve."""
