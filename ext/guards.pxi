# Decides whether a trace still holds for a call, and collects its inputs. See megaops/trace/guards.py.

cdef extern from "Python.h":
    bint PyCell_Check(object)
    int PyObject_GenericSetAttr(object owner, object name, object value) except -1
    void Py_XDECREF(PyObject *)

# Another thread may rebind what a borrowed reference points to.
cdef extern from *:
    """
    static inline PyObject *content_or(PyObject *cell, PyObject *otherwise) {
        PyObject *found = PyCell_Get(cell);
        return found ? found : Py_NewRef(otherwise);
    }

    static inline PyObject *item_or(PyObject *mapping, PyObject *key, PyObject *otherwise) {
    #ifdef Py_GIL_DISABLED
        PyObject *found;
        PyDict_GetItemRef(mapping, key, &found);
    #else
        PyObject *found = Py_XNewRef(PyDict_GetItemWithError(mapping, key));
    #endif
        return found || PyErr_Occurred() ? found : Py_NewRef(otherwise);
    }
    """
    object content_or(PyObject *cell, object otherwise)
    object item_or(PyObject *mapping, PyObject *key, object otherwise)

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
    # Worked out from those once: the position that a key stands for, or -1; and a shape, with -1 for None,
    # or a list of registers.
    Py_ssize_t index, count
    intptr_t *numbers


cdef tuple checked_shape(shape):
    for length in <tuple?>shape:
        require(length is None or type(length) is int, "a shape")
    return <tuple>shape


cdef int check_registers(numbers, Py_ssize_t count) except -1:
    for number in <tuple?>numbers:
        require(type(number) is int and 0 <= number < count, "a register's number")
    return 0


cdef int read_guard(Guard *guard, tuple description, Py_ssize_t register_count, Layout memory) except -1:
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
        guard.count = len(checked_shape(detail))
        guard.numbers = memory.words(tuple([-1 if length is None else length for length in detail]))
    elif code == FETCH_ITEM:
        guard.index = key if type(key) is int and 0 <= key <= PY_SSIZE_T_MAX else -1
    elif code == EXPECT_DISTINCT or code == EXPECT_APART:
        check_registers(key, register_count)
        guard.count, guard.numbers = len(key), memory.words(key)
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


cdef inline bint has_dtype(cnp.ndarray array, dtype) except -1:
    return <PyObject *>cnp.PyArray_DESCR(array) == <PyObject *>dtype or (<object>array).dtype.newbyteorder("=") == dtype


cdef inline bint is_array_of(value, dtype, tuple shape) except -1:
    cdef Py_ssize_t axis
    if not cnp.PyArray_CheckExact(value) or cnp.PyArray_NDIM(<cnp.ndarray>value) != len(shape):
        return False
    for axis in range(len(shape)):
        if shape[axis] is not None and <Py_ssize_t>shape[axis] != cnp.PyArray_DIM(<cnp.ndarray>value, axis):
            return False
    return has_dtype(<cnp.ndarray>value, dtype)


cdef inline bint is_expected_array(PyObject *value, const Guard *guard) except -1:
    """The guard's `second` is the least that an open length may be."""
    cdef Py_ssize_t axis, length
    if not cnp.PyArray_CheckExact(<object>value) or cnp.PyArray_NDIM(<cnp.ndarray>value) != guard.count:
        return False
    for axis in range(guard.count):
        length = cnp.PyArray_DIM(<cnp.ndarray>value, axis)
        if length != guard.numbers[axis] and (guard.numbers[axis] >= 0 or length < guard.second):
            return False
    return has_dtype(<cnp.ndarray>value, <object>guard.key)


cdef inline bint is_number_of(value, kind) except -1:
    cdef int overflow
    cdef long long number
    if type(value) is not kind:
        return False
    if kind is not int:
        return True
    number = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and -(1LL << 62) < number < (1LL << 62)


cdef struct Extent:
    char *low
    char *high
    Py_ssize_t position


cdef inline void find_extent(cnp.ndarray array, Extent *extent) noexcept:
    cdef intptr_t reach
    cdef int axis
    extent.low = extent.high = <char *>cnp.PyArray_DATA(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        extent.low, extent.high = extent.low + min(reach, 0), extent.high + max(reach, 0)
    extent.high += cnp.PyArray_ITEMSIZE(array)


cdef bint has_distinct_elements(cnp.ndarray array) noexcept:
    """Whether each axis strides over all that the lesser ones reach."""
    cdef intptr_t stride, other, span
    cdef int axis, lesser, rank = cnp.PyArray_NDIM(array)
    if cnp.PyArray_ISONESEGMENT(array):
        return True
    for axis in range(rank):
        stride, span = abs(cnp.PyArray_STRIDE(array, axis)), cnp.PyArray_ITEMSIZE(array)
        for lesser in range(rank):
            other = abs(cnp.PyArray_STRIDE(array, lesser))
            if other < stride or (other == stride and lesser < axis):
                span += other * (cnp.PyArray_DIM(array, lesser) - 1)
        if stride < span and cnp.PyArray_DIM(array, axis) > 1:
            return False
    return True


cdef int compare_extents(const void *a, const void *b) noexcept nogil:
    return ((<Extent *>a).low > (<Extent *>b).low) - ((<Extent *>a).low < (<Extent *>b).low)


cdef object clash_among(PyObject **arrays, tuple numbers, Py_ssize_t written, overlap):
    """None if the first few that are numbered can be written without touching any other. Else the places of two.

    `overlap` settles the unclear cases. Sorted by address, only neighbours need be compared.
    """
    cdef Extent few[FEW_ARGUMENTS]
    cdef Py_ssize_t count = len(numbers), i, j, a, b
    cdef Extent *extents = &few[0] if count <= FEW_ARGUMENTS else <Extent *>PyMem_Malloc(count * sizeof(Extent))
    cdef cnp.ndarray array
    if extents == NULL:
        raise MemoryError
    try:
        for i in range(count):
            array = <cnp.ndarray?><object>arrays[<Py_ssize_t>numbers[i]]
            if i < written and not (cnp.PyArray_ISWRITEABLE(array) and has_distinct_elements(array)):
                return i, i
            find_extent(array, &extents[i])
            extents[i].position = i
        if count > FEW_ARGUMENTS:
            qsort(extents, count, sizeof(Extent), compare_extents)
        for i in range(count):
            for j in range(i + 1, count):
                if extents[j].low >= extents[i].high and count > FEW_ARGUMENTS:
                    break
                a, b = min(extents[i].position, extents[j].position), max(extents[i].position, extents[j].position)
                if a < written and extents[j].low < extents[i].high and extents[i].low < extents[j].high:
                    if overlap(<object>arrays[<Py_ssize_t>numbers[a]], <object>arrays[<Py_ssize_t>numbers[b]]):
                        return a, b
        return None
    finally:
        if extents != &few[0]:
            PyMem_Free(extents)


def find_clash(tuple arrays not None, Py_ssize_t written, overlap):
    return clash_among(PySequence_Fast_ITEMS(arrays), tuple(range(len(arrays))), written, overlap)


cdef inline bint are_distinct(PyObject **registers, const Guard *guard) except -1:
    cdef Py_ssize_t i, j
    if guard.count > FEW_ARGUMENTS:
        return len({<uintptr_t>registers[guard.numbers[i]] for i in range(guard.count)}) == guard.count
    for i in range(guard.count):
        for j in range(i):
            if registers[guard.numbers[i]] == registers[guard.numbers[j]]:
                return False
    return True


cdef inline object fetch(const Guard *guard, PyObject **registers):
    cdef PyObject *found
    if guard.code == FETCH_ITEM:
        found = registers[guard.first]
        if PyTuple_CheckExact(<object>found) and 0 <= guard.index < PyTuple_GET_SIZE(<object>found):
            return <object>PyTuple_GET_ITEM(<object>found, guard.index)
        return (<object>registers[guard.first])[<object>guard.key]
    if guard.code == FETCH_GLOBAL:
        return item_or(guard.detail, guard.key, missing)
    if guard.code == FETCH_CELL:
        return content_or(guard.key, missing)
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
        return is_expected_array(value, guard)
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
        return are_distinct(registers, guard)
    return clash_among(registers, <tuple>guard.key, guard.second, <object>guard.detail) is None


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
