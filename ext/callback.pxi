# Calls the `forward` of an op written in Python. It keeps the callback and the program out of each other's memory.

cdef extern from *:
    """
    #if PY_VERSION_HEX >= 0x030E0000
    #define has_one_reference PyUnstable_Object_IsUniquelyReferenced
    #else
    #define has_one_reference(object) (Py_REFCNT(object) == 1)
    #endif
    """
    bint has_one_reference(PyObject *)
    object PyArray_View(cnp.ndarray array, void *dtype, void *kind)


cdef inline object read_only(value):
    """A view, so that the callback cannot change the shape or flags of anyone else's array."""
    if not cnp.PyArray_CheckExact(value):
        return value
    view = PyArray_View(<cnp.ndarray>value, NULL, NULL)
    cnp.PyArray_CLEARFLAGS(<cnp.ndarray>view, cnp.NPY_ARRAY_WRITEABLE)
    return view


cdef inline bint is_unshared(PyObject *array) noexcept:
    """Whether the one reference to this array is the only way to its memory."""
    while array != NULL and has_one_reference(array) and cnp.PyArray_CheckExact(<object>array):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return True
        array = cnp.PyArray_BASE(<cnp.ndarray>array)
    return False


cdef inline bint is_plain(value, dtype, tuple shape) except -1:
    cdef Py_ssize_t axis
    if not is_array_of(value, dtype, shape) or not cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>value):
        return False
    for axis in range(cnp.PyArray_NDIM(<cnp.ndarray>value)):
        if cnp.PyArray_STRIDE(<cnp.ndarray>value, axis) % cnp.PyArray_ITEMSIZE(<cnp.ndarray>value):
            return False
    return True


@cython.final
cdef class Callback:
    """Calls `op.forward`, and returns a tuple of arrays with the (dtype, shape) of `expected`.

    `owner.check(returned)` converts any other result to a list of such arrays, or raises, and
    `owner.annotate(error)` sees each exception. With `for_user`, the arrays are new, writable and in C order.
    """

    cdef object op, owner
    cdef tuple expected
    cdef bint for_user

    def __cinit__(self, op, tuple expected not None, owner, bint for_user):
        self.op, self.owner, self.for_user = op, owner, for_user
        self.expected = tuple([(supported_dtype(dtype), checked_shape(tuple(shape))) for dtype, shape in expected])

    def __call__(self, *arguments):
        return self.run(arguments)

    cpdef tuple run(self, tuple arguments):
        cdef Py_ssize_t i
        views = PyTuple_New(len(arguments))
        for i in range(len(arguments)):
            value = arguments[i]
            value = read_only(np.asarray(value) if isinstance(value, numpy_scalar) else value)
            Py_INCREF(value)
            PyTuple_SET_ITEM(views, i, value)
        try:
            returned = self.op.forward(*<tuple>views)
        except BaseException as error:
            self.owner.annotate(error)
            raise
        cdef list results = list(returned) if type(returned) is tuple else [returned]
        if returned is None and not self.expected:
            return ()
        if not self.is_expected(results):
            results = list(self.owner.check(returned))
        returned = None
        for i in range(len(results)):
            if not self.may_pass_on(PyList_GET_ITEM(results, i), <tuple>views):
                results[i] = np.array(results[i], order="C")
        return tuple(results)

    cdef bint is_expected(self, list results) except -1:
        cdef Py_ssize_t i
        if len(results) != len(self.expected):
            return False
        for i in range(len(results)):
            if not is_plain(results[i], (<tuple>self.expected[i])[0], <tuple>(<tuple>self.expected[i])[1]):
                return False
        return True

    cdef bint may_pass_on(self, PyObject *result, tuple views) noexcept:
        """An array that the callback can still reach is copied, since its next call may write there."""
        if not cnp.PyArray_CheckExact(<object>result):
            return False
        if self.for_user:
            return is_unshared(result) and cnp.PyArray_ISCARRAY(<cnp.ndarray>result)
        if is_unshared(result):
            return True
        for view in views:
            if <PyObject *>view == result:
                return True
        return False
