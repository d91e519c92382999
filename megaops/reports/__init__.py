"""`explain` and `profile`. They compile a graph afresh, so ordinary calls keep nothing for them."""
