"""Records what MegEngine 1.13 gives for the compound ops, in tests/conformance.

    python -m tools.megengine_records

It needs MegEngine, and so Python 3.9 and NumPy 1.23, but no build of megaops.
"""
