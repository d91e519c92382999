"""Models come from a hub, which a machine may not reach."""

import pytest


def downloaded(load):
    """What `load` gives. Without the hub, the test is skipped."""
    try:
        return load()
    except OSError as error:
        pytest.skip(f"needs a model from Hugging Face: {error}")
