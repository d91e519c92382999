"""Turns a NumPy function into a Subgraph, by running it on arrays that record what is done to them."""
