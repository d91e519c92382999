# The usual case of a library call: it gives what it gave when traced. See megaops/python_ops/library_call.py.

# How many calls one run keeps the outcomes of, in case it has to go on in another way.
MAX_NOTED = 20_000
cdef Py_ssize_t max_noted = MAX_NOTED


cpdef bint take_apart(tuple form, value, list arrays, list objects) except -1:
    """Whether the value has the form. Its numbers go to `arrays`, and its objects to their slots."""
    kind, detail, parts = form
    if kind == "array":
        dtype, shape = <tuple?>detail
        if not is_array_of(value, dtype, checked_shape(shape)):
            return False
        is_readable = cnp.PyArray_ISCARRAY(<cnp.ndarray>value)
        arrays.append(value if is_readable else np.require(value, dtype, "A"))
        return cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>value)
    if kind == "scalar" or kind == "number":
        if not is_number_of(value, detail):
            return False
        arrays.append(cnp.PyArray_FROM_O(value))
        return True
    if kind == "constant":
        return equal_values(value, detail)
    if kind == "object":
        objects[detail[1]] = value
        return type(value) is detail[0]
    if kind == "argument":
        return type(value) is Echo and value.position == detail
    if kind == "sequence":
        items = value if type(value) is detail else None
    elif kind == "mapping":
        items = value.values() if type(value) is dict and equal_values(tuple(value), detail) else None
    else:
        return kind == "ignored"
    if items is None or len(items) != len(parts):
        return False
    enter_recursive_call(" while taking a result apart")
    try:
        for part, item in zip(parts, items):
            if not take_apart(part, item, arrays, objects):
                return False
        return True
    finally:
        leave_recursive_call()


@cython.final
cdef class Echo:
    """In place of a result that was one of the call's own arguments."""

    cdef readonly Py_ssize_t position

    def __cinit__(self, Py_ssize_t position):
        self.position = position


@cython.final
cdef class Shortcut:
    """How to make a call that only reads its operands. `caller(bind(receiver), args, kwargs)` makes it."""

    cdef tuple template, form, token
    cdef object bind, caller
    cdef bint must_be_noted

    def __cinit__(self, tuple template not None, tuple form not None, tuple token not None, bind, caller, must_be_noted):
        self.template, self.form, self.token = template, form, token
        self.bind, self.caller, self.must_be_noted = bind, caller, must_be_noted


cdef class BaseFrame:
    """Until a run has a journal, it makes the calls that have a `shortcut`, and only notes them in `made`.

    A subclass has `call_slowly(function, operands)`, and `settle(function, operands, receiver, value, error)`
    for a call that has been made and did not give its form.
    """

    cdef readonly list objects, made
    cdef public object _journal

    def __cinit__(self, list objects not None, journal=None):
        self.objects, self.made, self._journal = objects, [], journal

    cpdef call(self, function, tuple operands):
        found = None if self._journal is not None else getattr(function, "shortcut", None)
        if found is None:
            return self.call_slowly(function, operands)
        cdef Shortcut shortcut = <Shortcut?>found
        cdef list arrays = [read_only_view(operand) for operand in operands]
        arrays.append(self.objects)
        receiver, args, kwargs = build(shortcut.template, tuple(arrays), NULL, 0)
        try:
            value = shortcut.caller(receiver if shortcut.bind is None else shortcut.bind(receiver), args, kwargs)
        except Exception as error:
            errors = [error]
        else:
            arrays = []
            if not take_apart(shortcut.form, value, arrays, self.objects):
                return self.settle(function, operands, receiver, value, None)
            if shortcut.must_be_noted and len(self.made) < max_noted:
                self.made.append((function, receiver, value))
            return tuple(arrays) + shortcut.token
        return self.settle(function, operands, receiver, None, errors.pop())
