"""What belongs to one use of a primitive, and MindSpore's methods that stand for several."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megaops
from megaops import InputSpec, grad, ops, to_static
from megaops.primitive import PrimitiveWithCheck, PrimitiveWithInfer


class Mean(PrimitiveWithInfer):
    def __init__(self):
        self.scale, self.calls = 1.0, 0

    def infer_shape(self, shape):
        self.add_prim_attr("n", shape[0])
        return ()

    def vm_impl(self, x):
        self.calls += 1
        return self.scale * x.sum() / self.n

    def get_bprop(self):
        return lambda x, out, dout: (np.full_like(x, self.scale / self.n) * dout,)


def test_an_attribute_set_during_inference_belongs_to_that_use(level):
    mean, b = Mean(), ops.SubgraphBuilder("both")
    assert [mean(np.ones(n)) for n in (2, 4, 2)] == [1, 1, 1]
    b.outputs([*b.apply(mean, [b.input()]), *b.apply(mean, [b.input()])])
    for both in to_static(lambda x, y: (mean(x), mean(y)), gopt_level=level), b.compile(level):
        assert [both(np.ones(2), np.ones(4)) for _ in range(2)] == [(1, 1), (1, 1)]
    mean.infer(InputSpec((5,)))
    assert mean.get_attr_dict() == {} and not hasattr(mean, "n") and mean.calls == 11


def test_its_gradient_sees_that_use_and_later_changes():
    mean = Mean()
    gradient = grad(lambda x, y: mean(x) + mean(y), (0, 1))
    for mean.scale in (1.0, 3.0):
        for n in range(2, 9):
            dx, dy = gradient(np.ones(n), np.ones(10))
            assert_allclose([dx[0], dy[0], mean(np.ones(n))], np.array([1 / n, 1 / 10, 1]) * mean.scale)


def test_threads_do_not_share_a_use():
    mean = Mean()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda n: float(mean(np.ones(n % 7 + 1))), range(200))) == {1}


def test_what_another_thread_sets_during_inference_is_not_the_uses():
    class Scale(PrimitiveWithInfer):
        def infer_shape(self, shape):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(setattr, scale, "factor", 2.0).result()
            return shape

        def vm_impl(self, x):
            return x * self.factor

    scale = Scale().add_prim_attr("factor", 1.0)
    assert scale(np.ones(1)) == 2
    scale.factor = 5.0
    assert scale(np.ones(1)) == 5


class Repeat(PrimitiveWithInfer):
    def __init__(self):
        self.set_const_input_indexes([1])

    def __infer__(self, x, count):
        self.add_attr("count", int(count["value"]))
        return {"shape": (self.count, *x["shape"]), "dtype": x["dtype"], "value": None}

    def vm_impl(self, x, count):
        return np.stack([x] * self.count)


def test_its_own_infer_sees_the_values():
    repeat, x = Repeat(), np.arange(2.0)
    for function in repeat, to_static(lambda x, n: repeat(x, n)):
        for count in (2, 3):
            assert_array_equal(function(x, count), [x] * count)


def test_its_own_infer_may_give_the_value_and_call_the_default():
    class Rank(PrimitiveWithInfer):
        def __infer__(self, x):
            return {**super().__infer__(x), "shape": (), "value": np.float64(len(x["shape"]))}

    x = np.ones((2, 2))
    assert Rank()(x) == 2 and to_static(lambda x: x.sum() if Rank()(x) == 2 else x)(x) == 4


def test_its_own_methods_run_once_for_a_use():
    class Scale(PrimitiveWithInfer):
        factor = 1

        def __check__(self, x):
            self.factor *= 2

        def __infer__(self, x):
            self.factor *= 3
            return x

        def vm_impl(self, x):
            return x * self.factor

    assert to_static(lambda x: Scale()(x))(np.ones(1)) == 6


def test_its_own_infer_must_give_a_dict():
    class Confused(PrimitiveWithInfer):
        def __infer__(self, x):
            return x["shape"]

    with pytest.raises(TypeError, match="Confused: __infer__ must return a dict"):
        Confused()(np.ones(2))


def test_its_own_check_runs():
    class Vectors(PrimitiveWithCheck):
        def __check__(self, x):
            super().__check__(x)
            if len(x["shape"]) != 1:
                raise ValueError("not a vector")

        def check_dtype(self, dtype):
            if dtype.kind != "f":
                raise TypeError("not floats")

        def vm_impl(self, x):
            return -x

    for function in Vectors(), to_static(lambda x: Vectors()(x)):
        assert function(np.ones(1)) == -1
        with pytest.raises(ValueError, match="not a vector"):
            function(np.ones((1, 1)))
        with pytest.raises(TypeError, match="not floats"):
            function(np.ones(1, int))


def test_mindspores_other_names():
    mean = Mean().add_attr("axes", [0]).set_instance_name("first")
    clone = mean._clone()
    clone.axes.append(1)
    assert repr(mean) == "Mean 'first'(axes=[0])" and repr(clone) == "Mean 'first'(axes=[0, 1])"


def shifted(x, missing, y):
    assert missing is None
    return x + 2 * y


def shifted_backward(x, missing, out, g):
    assert missing is None
    return g, None, 2 * g


def with_a_gap(x, y):
    return megaops.py_func(shifted, [x, None, y], InputSpec((), "float64"), shifted_backward, [y])


def test_py_func_passes_none_on(tmp_path):
    x, y = np.array(1.0), np.array(2.0)
    megaops.save(to_static(with_a_gap).get_concrete_program(x, y).op, tmp_path / "op")
    for function in with_a_gap, megaops.load(tmp_path / "op", allow_import=True):
        assert function(x, y) == 5 and grad(function, (0, 1))(x, y) == (1, 2)
