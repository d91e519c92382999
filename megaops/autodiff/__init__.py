"""Differentiation, from steps to steps: a backward pass is recorded, fused and planned like any other."""
