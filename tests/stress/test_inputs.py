"""Arrays that are huge, or whose memory is someone else's."""

import numpy as np
import pandas as pd
import pytest

import megaops
from megaops import ops
from tests.support.static import called_in
from tests.support.stress import repeated

VALUES = np.random.default_rng(0).normal(size=20_000)


def work(x):
    return np.hypot(x, 2) * x, x.max(), x.argmin(), np.sort(x), np.cumsum(x), x[[3, -1]], x @ x


def check(source, level):
    plain = np.asarray(source).copy()
    static = megaops.to_static(lambda x: work(np.asarray(x)), gopt_level=level)
    assert not called_in(static, source)
    for result, expected in zip(static(source), work(plain), strict=True):
        assert type(result) is type(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-12)
    np.testing.assert_array_equal(ops.Elemwise("negate")(source), -plain, strict=True)
    np.testing.assert_array_equal(source, plain)


@pytest.mark.parametrize("offset", [0, 3])
def test_read_only_memory_maps(tmp_path, offset, level):
    (tmp_path / "values").write_bytes(bytes(offset) + VALUES.tobytes())
    check(np.memmap(tmp_path / "values", "float64", "r", offset), level)


@pytest.mark.parametrize("padding", ["u1", "u4", "u8"])
def test_fields_of_packed_records(padding, level):
    records = np.zeros(len(VALUES), [("before", padding), ("value", "f8")])
    records["value"] = VALUES
    check(records["value"], level)
    megaops.to_static(lambda x: np.add(x, 1, out=x), gopt_level=level)(records["value"])
    np.testing.assert_array_equal(records["value"], VALUES + 1)
    assert not records["before"].any()


def test_complex_numbers_at_half_their_size():
    x = np.arange(2001.0)[1:].view(complex)
    np.testing.assert_array_equal(
        megaops.to_static(lambda x: x * x[::-1] + x.sum())(x), x * x[::-1] + x.sum()
    )


def test_pandas_columns(level):
    frame = pd.DataFrame(np.stack([VALUES, -VALUES], 1), columns=["a", "b"], copy=False)
    check(frame["b"], level)


def test_tensors_of_another_library(level):
    class Tensor:
        """As PyTorch's does, it lends NumPy a view of memory that NumPy does not own."""

        def __array__(self, dtype=None, copy=None):
            return np.frombuffer(memory)[::2]

    Tensor.__module__ = "json"  # any installed library will do
    memory = bytearray(VALUES.tobytes())
    check(Tensor(), level)


def test_positions_past_32_bits(level):
    # Pages that are never written take no memory.
    x = np.zeros((1 << 32) + 9, "int8")
    x[-2], x[1 << 31] = 7, 3

    def function(x, indices):
        return x[indices], x[:: 1 << 31] + 1, x[9:].reshape(4, -1).T[-2] * 2, x[-(1 << 20) :].sum()

    indices = np.array([1 << 31, (1 << 32) + 7, -2, 5])
    np.testing.assert_equal(megaops.to_static(function, gopt_level=level)(x, indices), function(x, indices))


def test_counts_past_31_bits():
    x = repeated(np.arange(1 << 12) % 2, ((1 << 20) + 1, 1 << 12), "int8")
    assert megaops.to_static(np.sum)(x) == (1 << 31) + (1 << 11)
