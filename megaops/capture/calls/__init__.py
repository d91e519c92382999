"""The second tier: what a trace leaves to libraries, which the graph then calls on real values."""
