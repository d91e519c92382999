"""The benchmark: megaops beside its peers, with every result checked. Run `python -m tools.bench`.

Each engine runs each round in a fresh process, so that none inherits another's threads, caches or heap.
A suite is a module of `tools.bench.suites`.
"""
