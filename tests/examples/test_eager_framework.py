import re
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from examples import eager_framework
from examples.eager_framework import MULTIPLY, Network, Tape, Tensor, compiled, fold_scales, run, train
from tests.support.finite_differences import assert_close, numeric_jacobian, uniform

X = uniform(20, 2)


def in_numpy(x, first, scale, bias, second):
    return np.tanh(x @ first * scale + bias) @ second


def test_the_tape_gives_gradients():
    network = Network(np.random.default_rng(0), 3)
    with Tape() as tape:
        loss = run(np.sum, (y := network(Tensor(X))) * y)
    first, *rest = (parameter.data for parameter in network.parameters)
    expected = numeric_jacobian(lambda first: np.sum(in_numpy(X, first, *rest) ** 2), [first])
    assert_close(tape.gradients(loss, network.parameters)[0], expected)


def test_it_learns_and_the_pass_keeps_the_answer():
    network = Network(np.random.default_rng(0))
    losses = train(network, Tensor(X), Tensor(X.prod(1, keepdims=True)), 300)
    assert losses[-1] < losses[0] / 10
    before = compiled(network, Tensor(X))
    after = fold_scales(before)
    assert [MULTIPLY in [step.op for step in op.graph.steps] for op in (before, after)] == [True, False]
    assert_allclose(after(X[:7]), in_numpy(X[:7], *(parameter.data for parameter in network.parameters)))


def test_it_is_short_and_public(capsys):
    eager_framework.main()
    assert "MatrixMul" in capsys.readouterr().out
    source = Path(eager_framework.__file__).read_text()
    assert source.count("\n") < 200 and not re.search(r"(megaops|ops|op|b|graph)\._|from megaops\.", source)
