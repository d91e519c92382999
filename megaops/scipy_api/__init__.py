"""SciPy's functions on traced arrays, as compositions. This is loaded only once traced code calls SciPy."""

from megaops.scipy_api import distance, fourier, integrate, linalg, matrix_exponential, special  # noqa: F401
