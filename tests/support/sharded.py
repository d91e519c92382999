"""Random chunkings, and the comparison of a random program on them with its run on one machine."""

import random
import warnings

import dask
import dask.array as da
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from tests.support.random_programs import MEDIUM, SMALL, generate


def randomly_chunked(x, rng):
    """Uneven chunks, some of them empty."""

    def cut(n):
        cuts = [rng.randint(0, n) for _ in range(rng.choice([0, 0, 1, 2, 3]))]
        return tuple(np.diff([0, *sorted(cuts), n]).tolist())

    return da.from_array(x, tuple(map(cut, x.shape)))


def check_random_program(seed, smooth=False):
    """Against NumPy or, for the gradients of a smooth program, against those on NumPy arrays."""
    program, rng = generate(seed, MEDIUM if seed % 2 else SMALL, smooth), random.Random(seed)
    body, args = program.function(), program.args()
    lazy = rng.randrange(len(args))
    mixed = [randomly_chunked(x, rng) if i == lazy or rng.random() < 0.7 else x for i, x in enumerate(args)]
    described = f"{program}{[getattr(x, 'chunks', None) for x in mixed]}"

    def function(*args):
        return body(*[x.copy() for x in args])

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "(?s).*needs axis")
        if smooth:
            static = megaops.value_and_grad(function, tuple(range(len(args))))
            value, gradients = static(*mixed)
            results, expected = [value, *gradients], [function(*args), *static(*args)[1]]
        else:
            results, expected = megaops.to_static(function)(*mixed), function(*args)
    for result, computed, value in zip(results, dask.compute(*results), expected, strict=True):
        assert isinstance(result, da.Array) and result.dtype == value.dtype, described
        assert np.isnan(result.size) or result.shape == value.shape, described
        if smooth:
            assert_allclose(computed, value, 1e-9, 1e-9, err_msg=described, strict=True)
        else:
            assert_array_equal(computed, value, described, strict=True)
