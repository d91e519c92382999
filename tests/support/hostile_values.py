"""Values that misbehave, and ways to put them into each place of a call."""

import contextlib

import numpy as np

from megaops import _native, ops


class Sabotage(Exception):
    pass


def sabotage():
    raise Sabotage


def meddler(action, base=object, value=1):
    """An instance of `base` that runs `action` whenever it is hashed, compared, shown or converted."""

    def hook(result):
        def method(self, *args, **kwargs):
            action()
            return result

        return method

    results = {
        "hash": hash(value),
        "eq": False,
        "ne": True,
        "index": 1,
        "float": 1.0,
        "bool": True,
        "repr": "?",
    }
    kind = type("Meddler", (base,), {f"__{name}__": hook(result) for name, result in results.items()})
    return kind() if base is object else kind(value)


class Liar(list):
    """Holds many more items than it admits to."""

    def __len__(self):
        return 1


class Vast:
    """Claims more items than can be counted. With so many in earnest, `tuple` would fill the memory."""

    def __len__(self):
        return 10**30

    def __getitem__(self, position):
        return range(2000)[position]


class Impostor:
    """Passes `isinstance` for a class whose layout it lacks."""

    def __init__(self, kind):
        self.kind = kind

    @property
    def __class__(self):
        return self.kind


def subclassed(base, *args):
    return type("Subclass", (base,), {})(*args)


def uninitialised(kind):
    return kind.__new__(kind)


def hostile_values():
    cycle = []
    cycle.append(cycle)
    return [
        *(None, True, object(), object, ..., len, np.add, np.matmul, float("nan"), 1j, b"add"),
        *(0, -1, 3, 1000, 2**31, 2**63 - 1, -(2**63), 2**64, 10**5000),
        *("", "\0", "\ud800", "x" * 1000, (), (None,), (-1, 2**62), [[]], {}, {1: 2}, cycle, Vast()),
        *(np.empty(0), np.ones(3), np.empty(2, "V0"), np.array([None]), np.float16(1), np.datetime64(1, "s")),
        *(np.dtype("V0"), np.dtype(object), np.dtypes.StringDType(), np.ma.ones(3), Liar([1] * 500)),
        *(subclassed(int, 1), subclassed(str, "add"), subclassed(tuple, [1]), subclassed(np.float64, 1)),
        *(Impostor(kind) for kind in (str, tuple, np.ndarray, ops.PyOpBase, ops.SubgraphBuilder)),
        *(
            uninitialised(kind)
            for kind in (ops.Elemwise, ops.PyOpBase, ops.SubgraphBuilder, _native.Dispatcher)
        ),
        *(meddler(sabotage), meddler(sabotage, int), meddler(sabotage, str, "add"), [meddler(sabotage)]),
    ]


def variants(valid, values, depth=1):
    """Copies of nested tuples and lists, each with one part, up to `depth` deep, replaced by a value."""
    for position, part in enumerate(valid):
        deeper = variants(part, values, depth - 1) if depth > 1 and type(part) in (tuple, list) else ()
        for group in (values, deeper):
            for value in group:
                yield type(valid)([*valid[:position], value, *valid[position + 1 :]])


def attempt(function, *args, **kwargs):
    """The result or the exception. Breaking the interpreter's rules for errors fails the test."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if isinstance(error, SystemError) and "invalid program" not in str(error):
            raise
        return error


def assault(function, *valid, depth=1, then=lambda result: None):
    """Calls with `valid`, with too few and too many arguments, and with each variant. Counts the refusals."""
    then(function(*valid))
    refusals = 0
    for arguments in (valid[:-1], valid + (None,) * 40, *variants(valid, hostile_values(), depth)):
        result = attempt(function, *arguments)
        if isinstance(result, Exception):
            refusals += 1
        else:
            attempt(then, result)
    return refusals


@contextlib.contextmanager
def recording(monkeypatch, name):
    """Collects the arguments with which the compiler makes instances of one of the extension's classes."""
    calls, kind = [], getattr(_native, name)
    with monkeypatch.context() as patch:
        patch.setattr(_native, name, lambda *args: calls.append(args) or kind(*args))
        yield calls
