"""ONNX's own cases, with their own tolerances. Each gives the recorded values, or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.backend.test.loader import load_model_tests

from megaops.onnx import Backend

# Their operators are supported, but not in this use.
REFUSED_LATE = {
    r"test_affine_grid_3d_align_corners_expanded": "If node.*one dtype and rank",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "AveragePool.*dilated",
    r"test_training_dropout(_default)?(_mask)?": "Dropout in training mode",
}

with warnings.catch_warnings(), np.errstate(all="ignore"):
    warnings.simplefilter("ignore")
    CASES = load_model_tests(kind="node")
IS_SUPPORTED = {case.name: Backend.is_compatible(case.model) for case in CASES}


def late_refusal(case):
    return next((words for name, words in REFUSED_LATE.items() if re.fullmatch(name, case.name)), None)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name.removeprefix("test_"))


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check(case):
    prepared = Backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for found, expected in zip(
            prepared.run([*map(as_array, inputs)]), map(as_array, outputs), strict=True
        ):
            if expected.dtype.kind in "fc":
                assert_allclose(found, expected, case.rtol, case.atol, strict=True)
            else:
                assert_array_equal(found, expected, strict=True)


PASSING = [case for case in CASES if IS_SUPPORTED[case.name] and not late_refusal(case)]


def test_most_cases_pass():
    assert len(PASSING) >= 1900


@each(PASSING)
def test_recorded_values(case):
    check(case)


@each([case for case in CASES if not IS_SUPPORTED[case.name]])
def test_refused_by_name(case):
    with pytest.raises(
        ValueError, match=r"does not support: (the (operators|dtypes|inputs or outputs)|opset) \w"
    ):
        Backend.prepare(case.model)


@each([*filter(late_refusal, CASES)])
def test_refused_late(case):
    with pytest.raises(ValueError, match=late_refusal(case)):
        check(case)
