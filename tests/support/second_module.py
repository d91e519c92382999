"""A second module of the user's, for the tests of to_static."""

from numpy import array, float32, zeros

gain = 2.0
table = zeros(3)


def rotate(y):
    out = zeros(2)
    out[:] = array([y[1], -y[0]])
    return float32(out * gain)
