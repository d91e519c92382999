"""`to_static`: its cache, and the making of an entry for it."""
