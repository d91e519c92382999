"""`vmap`, which makes a function of one element a function of a batch."""
