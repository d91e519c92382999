"""Plain and bit-combined enums."""

import copy
import operator
import pickle
import re

import numpy as np
import pytest

from megaops import ops

Mode = ops.Elemwise.Mode
Strategy = ops.MatrixMul.Strategy


def test_members():
    assert (Mode.ADD.name, Mode.ADD.value, repr(Mode.ADD)) == ("ADD", 16, "Elemwise.Mode.ADD")
    assert (Mode.__module__, Mode.__name__, Mode.__qualname__) == ("megaops.ops", "Mode", "Elemwise.Mode")
    assert Mode.__members__["ADD"] is Mode.ADD is Mode(Mode.ADD)
    assert len(set(Mode.__members__.values())) == len(Mode.__members__)
    assert Mode.RELU.value == 0
    assert Mode.RELU


def test_members_and_types_cannot_be_changed():
    with pytest.raises(AttributeError):
        Mode.ADD.value = 1
    with pytest.raises(TypeError):
        Mode.ADD = Mode.SUB
    with pytest.raises(TypeError):
        Mode.__members__["ADD"] = Mode.SUB
    with pytest.raises(TypeError):
        type("Derived", (Mode,), {})
    with pytest.raises(TypeError):
        object.__new__(Mode)


@pytest.mark.parametrize("enum", [Mode, ops.Reduce.DataType, ops.ElemwiseMultiType.Mode, Strategy])
def test_a_name_in_any_case_converts_and_compares(enum):
    for name, member in enum.__members__.items():
        for spelling in name, name.lower(), name.upper(), name.title():
            assert enum(spelling) is member
            assert (member == spelling, spelling == member, member != spelling) == (True, True, False)


@pytest.mark.parametrize("name", ["", "ADD\0", " add", "\u017fin", "\ud800", "a" * 10_000], ids=range(6))
def test_other_strings_do_neither(name):
    assert all(member != name for member in Mode.__members__.values())
    with pytest.raises(ValueError, match=r"must name a member of Elemwise\.Mode"):
        Mode(name)


@pytest.mark.parametrize(
    ("name", "nearest"), [("sigmod", "SIGMOID"), ("truediv", "TRUE_DIV"), ("addd", "ADD")]
)
def test_an_unknown_name_suggests_the_nearest(name, nearest):
    with pytest.raises(ValueError, match=re.escape(f"not {name!r}; did you mean {nearest!r}?")):
        Mode(name)


@pytest.mark.parametrize("other", [18, np.int64(18), ops.Reduce.Mode.MAX, None, b"MAX"])
def test_ints_and_other_enums_never_convert_or_compare(other):
    assert Mode.MAX.value == 18
    assert other != Mode.MAX
    assert operator.eq(Mode.MAX, other) in (False, np.False_)
    with pytest.raises(TypeError, match=r"must be a member of Elemwise\.Mode or its name"):
        Mode(other)


@pytest.mark.parametrize(
    "use", [Mode, lambda: int(Mode.ADD), lambda: Mode.ADD | Mode.SUB, lambda: Mode.ADD < Mode.SUB]
)
def test_a_plain_enum_is_not_a_number(use):
    with pytest.raises(TypeError):
        use()


@pytest.mark.parametrize(
    "member", [Mode.RELU, Mode.SIGN, ops.Reduce.Mode.MAX, *map(Strategy, range(16))], ids=repr
)
def test_pickle_and_copy_give_the_same_object(member):
    assert copy.copy(member) is copy.deepcopy(member) is member
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(member, protocol)) is member


def test_pickles_hold_names():
    assert b"ADD" in pickle.dumps(Mode.ADD)
    assert re.search(rb"PROFILE.*OPTIMIZED", pickle.dumps(Strategy(10)), re.DOTALL)


def test_bits_behave_as_their_ints():
    for a in range(16):
        left = Strategy(a)
        assert (int(left), left.value, hash(left), bool(left)) == (a, a, hash(a), bool(a))
        assert Strategy(np.uint8(a)) is left
        for b in range(16):
            assert left | Strategy(b) is Strategy(a | b)
            assert left & Strategy(b) is Strategy(a & b)
            assert (left == b, b != left, left == Strategy(b)) == (a == b, a != b, a == b)
            assert (Strategy(b) in left) == (b in left) == (a & b == b)


def test_bits_by_name():
    both = Strategy.HEURISTIC | Strategy.PROFILE
    assert "profile" in both
    assert "optimized" not in both
    assert both != "profile"
    assert (both.name, Strategy().name) == ("HEURISTIC|PROFILE", None)
    assert list(Strategy.__members__) == ["HEURISTIC", "PROFILE", "REPRODUCIBLE", "OPTIMIZED"]
    with pytest.raises(TypeError, match=r"must be a member of MatrixMul\.Strategy"):
        operator.contains(both, Mode.ADD)


def test_repr_of_bits():
    assert (int(Strategy()), repr(Strategy())) == (0, "None")
    assert repr(Strategy(6)) == "MatrixMul.Strategy.PROFILE + MatrixMul.Strategy.REPRODUCIBLE"


def test_ops_with_the_same_enum_share_its_type():
    assert ops.BatchedMatrixMul.Strategy is Strategy
    assert repr(ops.BatchedMatrixMul(strategy="profile").strategy) == "MatrixMul.Strategy.PROFILE"


@pytest.mark.parametrize("other", [16, -1, 10**5000, "nope", 1.0, True, None, Mode.ABS], ids=range(8))
def test_what_does_not_convert_to_bits(other):
    assert other != Strategy.HEURISTIC
    with pytest.raises(RuntimeError, match=r"MatrixMul\.Strategy"):
        Strategy(other)


@pytest.mark.parametrize("combine", [operator.or_, operator.and_])
@pytest.mark.parametrize("other", [1, "profile", None, Mode.ADD])
def test_bits_combine_only_with_their_own_type(combine, other):
    for operands in (Strategy.PROFILE, other), (other, Strategy.PROFILE):
        with pytest.raises(RuntimeError, match="must be members of one enum"):
            combine(*operands)
