"""What a decorator makes goes to another process by name, or by value from a script."""

import pickle
import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose

import megaops
from megaops.primitive import backward_hook, constexpr

SCRIPT = """
import sys, cloudpickle, megaops
from megaops.primitive import backward_hook, constexpr

@constexpr
def twice(n):
    return 2 * n

@megaops.custom_vjp
def square(x):
    return x * x

square.defvjp(lambda x: (square(x), x), lambda x, g: (7 * x * g,))

def negated(x):
    return -x

negated = backward_hook(negated, lambda cell_id, arriving, leaving: 3 * leaving[0])
sys.stdout.buffer.write(cloudpickle.dumps(megaops.grad(lambda x: negated(square(x)).sum() * twice(len(x)))))
"""


@constexpr
def twice(n):
    return 2 * n


@megaops.custom_vjp
def identity(x):
    return x


identity.defvjp(lambda x: (x, None), lambda _, g: (g,))


def negated(x):
    return -x


negated = backward_hook(negated, lambda *_: None)


def test_by_name():
    for decorated in (twice, identity, negated):
        assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(constexpr(abs)))(-2) == 2


def test_from_a_script():
    gradient = pickle.loads(
        subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stdout
    )
    assert_allclose(gradient(np.array([1.0, 2.0])), [-84, -168])
