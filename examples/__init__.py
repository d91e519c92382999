"""Programs that use megaops. The tests and the benchmark import them."""
