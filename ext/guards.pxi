# Decides whether a trace still holds for a call, and collects its inputs. See megaops/trace/guards.py.

cdef extern from "Python.h":
    bint PyCell_Check(object)
    PyObject *PyCell_GET(PyObject *cell)
    PyObject *PyDict_GetItemWithError(object mapping, object key) except? NULL
    int PyObject_GenericSetAttr(object owner, object name, object value) except -1
    void Py_XDECREF(PyObject *)

cpdef enum GuardCode:
    # These put a value in the next register.
    FETCH_CONSTANT, FETCH_ATTRIBUTE, FETCH_ITEM, FETCH_GLOBAL, FETCH_CELL, FETCH_CALL
    # These test registers.
    EXPECT_IS, EXPECT_TYPE, EXPECT_EQUAL, EXPECT_LENGTH, EXPECT_KEYS, EXPECT_ARRAY, EXPECT_NUMBER
    EXPECT_SAME, EXPECT_DISTINCT, EXPECT_APART

cdef enum:
    ROOT_REGISTERS = 3  # the positional arguments, the keyword arguments, the instance

MISSING = object()
cdef object missing = MISSING

cdef struct Guard:
    GuardCode code
    Py_ssize_t first, second
    PyObject *key
    PyObject *detail


cdef tuple checked_shape(shape):
    for length in <tuple?>shape:
        require(length is None or type(length) is int, "a shape")
    return <tuple>shape


cdef int check_registers(numbers, Py_ssize_t count) except -1:
    for number in <tuple?>numbers:
        require(type(number) is int and 0 <= number < count, "a register's number")
    return 0


cdef int read_guard(Guard *guard, tuple description, Py_ssize_t register_count) except -1:
    """The guard borrows from `description`. It is checked here, so that running it need check nothing."""
    cdef int code
    code, guard.first, guard.second, key, detail = description
    require(0 <= code <= <int>EXPECT_APART, "a guard's code")
    guard.code, guard.key, guard.detail = <GuardCode>code, <PyObject *>key, <PyObject *>detail
    require(0 <= guard.first < register_count, "a guard's register")
    if code == EXPECT_SAME or (code == FETCH_CALL and guard.second >= 0):
        require(0 <= guard.second < register_count, "a guard's register")
    elif code == FETCH_CELL:
        require(PyCell_Check(key), "a guard's cell")
    elif code == FETCH_GLOBAL:
        require(isinstance(detail, dict), "a guard's namespace")
    elif code == EXPECT_KEYS:
        require(type(key) is tuple, "a guard's keys")
    elif code == EXPECT_ARRAY:
        checked_shape(detail)
    elif code == EXPECT_DISTINCT or code == EXPECT_APART:
        check_registers(key, register_count)
    return 0


cdef bint equal_values(a, b) except -1:
    """Stricter than `==`: 1 is not 1.0, 0.0 is not -0.0, a NaN is itself, and so for the parts of a value."""
    cdef double x, y
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is float:
        x, y = a, b
        return memcmp(&x, &y, sizeof(double)) == 0
    if type(a) is int or type(a) is str:
        return a == b
    if type(a) is tuple:
        return len(<tuple>a) == len(<tuple>b) and equal_items(<tuple>a, <tuple>b)
    if type(a) is slice or type(a) is range:
        return equal_items((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if isinstance(a, (complex, np.generic)):
        a, b = np.asarray(a), np.asarray(b)
        return a.dtype == b.dtype and a.tobytes() == b.tobytes()
    return a == b


def are_alike(a, b):
    return equal_values(a, b)


cdef bint equal_items(tuple a, tuple b) except -1:
    cdef Py_ssize_t i
    enter_recursive_call(" while comparing an argument")
    try:
        for i in range(len(a)):
            if not equal_values(a[i], b[i]):
                return False
        return True
    finally:
        leave_recursive_call()


cdef inline bint has_keys(mapping, tuple keys) except -1:
    cdef Py_ssize_t i = 0
    if len(mapping) != len(keys):
        return False
    if keys:
        for key in mapping:
            if not equal_values(key, keys[i]):
                return False
            i += 1
    return i == len(keys)


cdef inline bint is_array_of(value, dtype, tuple shape) except -1:
    cdef Py_ssize_t axis
    if not cnp.PyArray_CheckExact(value) or cnp.PyArray_NDIM(<cnp.ndarray>value) != len(shape):
        return False
    for axis in range(len(shape)):
        if shape[axis] is not None and <Py_ssize_t>shape[axis] != cnp.PyArray_DIM(<cnp.ndarray>value, axis):
            return False
    found = <object>cnp.PyArray_DESCR(<cnp.ndarray>value)
    return found is dtype or found.newbyteorder("=") == dtype


cdef inline bint is_number_of(value, kind) except -1:
    cdef int overflow
    cdef long long number
    if type(value) is not kind:
        return False
    if kind is not int:
        return True
    number = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and -(1LL << 62) < number < (1LL << 62)


cdef inline void find_extent(cnp.ndarray array, char **low, char **high) noexcept:
    cdef intptr_t reach
    cdef int axis
    low[0] = high[0] = <char *>cnp.PyArray_DATA(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        low[0], high[0] = low[0] + min(reach, 0), high[0] + max(reach, 0)
    high[0] += cnp.PyArray_ITEMSIZE(array)


cdef bint is_apart(PyObject **registers, Py_ssize_t written, tuple others, overlap) except -1:
    """Whether an array can be written without touching the others. `overlap` settles the unclear cases."""
    cdef cnp.ndarray array = <cnp.ndarray?><object>registers[written]
    cdef char *low
    cdef char *high
    cdef char *other_low
    cdef char *other_high
    cdef Py_ssize_t other
    if not cnp.PyArray_ISWRITEABLE(array) or not (cnp.PyArray_ISONESEGMENT(array) or not overlap(array, None)):
        return False
    find_extent(array, &low, &high)
    for other in others:
        find_extent(<cnp.ndarray?><object>registers[other], &other_low, &other_high)
        if low < other_high and other_low < high and overlap(array, <object>registers[other]):
            return False
    return True


cdef inline bint are_distinct(PyObject **registers, tuple numbers) except -1:
    cdef PyObject *few[16]
    cdef Py_ssize_t i, j
    if len(numbers) > 16:
        return len({<uintptr_t>registers[i] for i in numbers}) == len(numbers)
    for i in range(len(numbers)):
        few[i] = registers[<Py_ssize_t>numbers[i]]
        for j in range(i):
            if few[i] == few[j]:
                return False
    return True


cdef inline object fetch(const Guard *guard, PyObject **registers):
    cdef PyObject *found
    if guard.code == FETCH_ITEM:
        return (<object>registers[guard.first])[<object>guard.key]
    if guard.code == FETCH_GLOBAL or guard.code == FETCH_CELL:
        if guard.code == FETCH_CELL:
            found = PyCell_GET(guard.key)
        else:
            found = PyDict_GetItemWithError(<object>guard.detail, <object>guard.key)
        return missing if found == NULL else <object>found
    if guard.code == FETCH_ATTRIBUTE:
        return getattr(<object>registers[guard.first], <object>guard.key, missing)
    if guard.code == FETCH_CONSTANT:
        return <object>guard.key
    if guard.second < 0:
        return (<object>guard.key)(<object>registers[guard.first])
    return (<object>guard.key)(<object>registers[guard.first], <object>registers[guard.second])


cdef inline bint holds(const Guard *guard, PyObject **registers) except -1:
    cdef PyObject *value = registers[guard.first]
    if guard.code == EXPECT_IS:
        return value == guard.key
    if guard.code == EXPECT_ARRAY:
        return is_array_of(<object>value, <object>guard.key, <tuple>guard.detail)
    if guard.code == EXPECT_TYPE:
        return <PyObject *>value.ob_type == guard.key
    if guard.code == EXPECT_EQUAL:
        return equal_values(<object>value, <object>guard.key)
    if guard.code == EXPECT_LENGTH:
        return len(<object>value) == guard.second
    if guard.code == EXPECT_KEYS:
        return has_keys(<object>value, <tuple>guard.key)
    if guard.code == EXPECT_NUMBER:
        return is_number_of(<object>value, <object>guard.key)
    if guard.code == EXPECT_SAME:
        return value == registers[guard.second]
    if guard.code == EXPECT_DISTINCT:
        return are_distinct(registers, <tuple>guard.key)
    return is_apart(registers, guard.first, <tuple>guard.key, <object>guard.detail)


cdef Py_ssize_t run_guards(const Guard *guards, Py_ssize_t count, PyObject **registers, Py_ssize_t *filled) except -1:
    """The position of the first guard that fails, or `count`. The caller owns the registers filled."""
    cdef Py_ssize_t position = 0
    try:
        while position < count:
            if guards[position].code <= FETCH_CALL:
                value = fetch(&guards[position], registers)
                Py_INCREF(value)
                registers[filled[0]] = <PyObject *>value
                filled[0] += 1
            elif not holds(&guards[position], registers):
                break
            position += 1
    except Exception:
        pass  # Tracing again will meet the same error, at the user's own line.
    return position
