# Reads a call's arguments into addresses, and into the key of the program that serves them.
#
# The key is, for each argument: its type code, its rank, its lengths, and its strides.

cdef extern from *:
    """
    #include <numpy/arrayscalars.h>
    static inline int scalar_type_number(PyObject *scalar) {
        PyArray_Descr *descr = PyArray_DescrFromScalar(scalar);
        int number = descr ? descr->type_num : -1;
        Py_XDECREF(descr);
        return number;
    }
    """
    int scalar_type_number(object scalar) except -1
    bint PyArray_CheckAnyScalarExact(object)
    long long PyLong_AsLongLongAndOverflow(object, int *) except? -1

cdef enum:
    FEW_ARGUMENTS = 16
    FEW_WORDS = 128
    # Type codes past NumPy's type numbers, for Python's weak scalars.
    WEAK_INT = 100
    WEAK_UNSIGNED
    WEAK_HUGE
    WEAK_FLOAT
    WEAK_COMPLEX

cdef dict WEAK_TYPES = {
    WEAK_INT: (np.dtype("int64"), int),
    WEAK_UNSIGNED: (np.dtype("uint64"), int),
    WEAK_HUGE: (np.dtype("float64"), int),
    WEAK_FLOAT: (np.dtype("float64"), float),
    WEAK_COMPLEX: (np.dtype("complex128"), complex),
}

cdef union Scalar:
    int64_t signed_value
    uint64_t unsigned_value
    double parts[2]

cdef struct Arguments:
    Py_ssize_t count, word_count, word_capacity
    intptr_t *words
    uintptr_t *addresses
    Scalar *scalars
    intptr_t few_words[FEW_WORDS]
    uintptr_t few_addresses[FEW_ARGUMENTS]
    Scalar few_scalars[FEW_ARGUMENTS]


cdef inline int open_arguments(Arguments *arguments, Py_ssize_t count) except -1:
    arguments.count, arguments.word_count, arguments.word_capacity = count, 0, FEW_WORDS
    arguments.words = arguments.few_words
    arguments.scalars, arguments.addresses = arguments.few_scalars, arguments.few_addresses
    if count > FEW_ARGUMENTS:
        arguments.scalars = <Scalar *>PyMem_Malloc(count * (sizeof(Scalar) + sizeof(uintptr_t)))
        if arguments.scalars == NULL:
            raise MemoryError
        arguments.addresses = <uintptr_t *>(arguments.scalars + count)
    return 0


cdef inline void close_arguments(Arguments *arguments) noexcept:
    if arguments.words != arguments.few_words:
        PyMem_Free(arguments.words)
    if arguments.scalars != arguments.few_scalars:
        PyMem_Free(arguments.scalars)


cdef inline intptr_t *add_words(Arguments *arguments, Py_ssize_t count) except NULL:
    cdef intptr_t *words
    if arguments.word_count + count > arguments.word_capacity:
        arguments.word_capacity = 2 * (arguments.word_count + count)
        words = <intptr_t *>PyMem_Malloc(arguments.word_capacity * sizeof(intptr_t))
        if words == NULL:
            raise MemoryError
        memcpy(words, arguments.words, arguments.word_count * sizeof(intptr_t))
        if arguments.words != arguments.few_words:
            PyMem_Free(arguments.words)
        arguments.words = words
    arguments.word_count += count
    return arguments.words + arguments.word_count - count


cdef inline bint is_supported(int number) noexcept:
    # A dtype that another package defines may have the number -1.
    return 0 <= number <= cnp.NPY_DOUBLE or number in (cnp.NPY_CFLOAT, cnp.NPY_CDOUBLE, cnp.NPY_FLOAT16)


cdef cnp.dtype supported_dtype(dtype):
    require(is_supported((<cnp.dtype?>dtype).type_num), "a dtype")
    return <cnp.dtype>dtype


cdef inline int read_array(Arguments *arguments, Py_ssize_t position, cnp.ndarray array) except -1:
    cdef int number = cnp.PyArray_TYPE(array), rank = cnp.PyArray_NDIM(array), axis
    if not (is_supported(number) and cnp.PyArray_ISBEHAVED_RO(array)):
        return False
    cdef intptr_t *words = add_words(arguments, 2 + 2 * rank)
    cdef intptr_t length, stride, itemsize = cnp.PyArray_ITEMSIZE(array)
    words[0], words[1] = number, rank
    for axis in range(rank):
        length = cnp.PyArray_DIM(array, axis)
        stride = cnp.PyArray_STRIDE(array, axis) if length > 1 else 0
        if stride & (itemsize - 1):
            return False
        words[2 + axis], words[2 + rank + axis] = length, stride
    arguments.addresses[position] = <uintptr_t>cnp.PyArray_DATA(array)
    return True


cdef int read_scalar(Arguments *arguments, Py_ssize_t position, value) except -1:
    cdef Scalar *scalar = &arguments.scalars[position]
    cdef int code, overflow
    if type(value) is float:
        code, scalar.parts[0] = WEAK_FLOAT, value
    elif type(value) is int:
        code, scalar.signed_value = WEAK_INT, PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow > 0 and value.bit_length() == 64:
            code, scalar.unsigned_value = WEAK_UNSIGNED, value
        elif overflow:
            code, scalar.parts[0] = WEAK_HUGE, value
    elif type(value) is complex:
        code, scalar.parts[0], scalar.parts[1] = WEAK_COMPLEX, value.real, value.imag
    elif PyArray_CheckAnyScalarExact(value):
        code = scalar_type_number(value)
        if not is_supported(code):
            return False
        cnp.PyArray_ScalarAsCtype(value, scalar)
    else:
        return False
    cdef intptr_t *words = add_words(arguments, 2)
    words[0], words[1] = code, 0
    arguments.addresses[position] = <uintptr_t>scalar
    return True


cdef inline int read_arguments(Arguments *arguments, tuple values) except -1:
    """False if one of them must be converted first."""
    cdef Py_ssize_t position
    cdef PyObject *value
    for position in range(len(values)):
        value = PyTuple_GET_ITEM(values, position)
        if cnp.PyArray_CheckExact(<object>value):
            if not read_array(arguments, position, <cnp.ndarray>value):
                return False
        elif not read_scalar(arguments, position, <object>value):
            return False
    return True


cdef intptr_t ITEMSIZES[WEAK_COMPLEX + 1]
for code in range(WEAK_COMPLEX + 1):
    ITEMSIZES[code] = WEAK_TYPES[code][0].itemsize if code >= WEAK_INT else 0
    if code < WEAK_INT and is_supported(code):
        ITEMSIZES[code] = cnp.PyArray_DescrFromType(code).itemsize


cdef inline const intptr_t *read_extent(const intptr_t *words, intptr_t *low, intptr_t *high) noexcept:
    """The bytes that the argument with these words reaches, from its address. Gives the next one's words."""
    cdef intptr_t rank = words[1], axis, reach
    low[0], high[0] = 0, ITEMSIZES[words[0]]
    for axis in range(rank):
        reach = (words[2 + axis] - 1) * words[2 + rank + axis]
        low[0], high[0] = low[0] + min(reach, 0), high[0] + max(reach, 0)
    return words + 2 + 2 * rank


cdef inline bint has_key(Arguments *arguments, bytes key) noexcept:
    cdef Py_ssize_t size = arguments.word_count * sizeof(intptr_t)
    return PyBytes_GET_SIZE(key) == size and memcmp(PyBytes_AS_STRING(key), arguments.words, size) == 0


cdef int read_again(Arguments *arguments, tuple values, bytes key) except -1:
    """For after Python code has run, which may have given an array other memory."""
    arguments.word_count = 0
    if not (read_arguments(arguments, values) and has_key(arguments, key)):
        raise RuntimeError("an argument's shape, strides or dtype changed while its call was being compiled")
    return 0


cdef tuple signature_of(Arguments *arguments):
    """The key for the compiler: (dtype, weak type or None, shape, strides in elements) of each argument."""
    cdef intptr_t *words = arguments.words
    cdef intptr_t rank, axis
    types = []
    while words < arguments.words + arguments.word_count:
        dtype, weak = WEAK_TYPES.get(words[0]) or (cnp.PyArray_DescrFromType(words[0]), None)
        rank = words[1]
        shape = tuple([words[2 + axis] for axis in range(rank)])
        strides = tuple([words[2 + rank + axis] // dtype.itemsize for axis in range(rank)])
        types.append((np.dtype(dtype.str), weak, shape, strides))
        words += 2 + 2 * rank
    return tuple(types)
