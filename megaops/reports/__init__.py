"""`explain`, `profile`, `check` and `check_grad`. Ordinary calls keep nothing for them."""
