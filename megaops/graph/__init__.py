"""The Subgraph: the one portable form of a computation, whoever built it."""
