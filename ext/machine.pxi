# The instruction set, the thread count, and the addresses of loops.

cdef tuple ISA_NAMES = ("baseline", "avx2", "avx512")
cdef MoIsa current_isa = mo_best_isa()
cdef int thread_count = min(mo_available_cpus(), MO_MAX_THREADS)

MAX_THREADS = MO_MAX_THREADS

# The compiler must give the routines the scratch memory and the forms that these make them expect.
cdef extern from "routines.h":
    const intptr_t MO_PIECE, MO_PRODUCT_A_BYTES, MO_PRODUCT_B_BYTES
    const intptr_t MO_CONVOLUTION_BYTES, MO_SHORTEST_RUN

PIECE = MO_PIECE
PRODUCT_A_BYTES = MO_PRODUCT_A_BYTES
PRODUCT_B_BYTES = MO_PRODUCT_B_BYTES
CONVOLUTION_BYTES = MO_CONVOLUTION_BYTES
SHORTEST_RUN = MO_SHORTEST_RUN


def available_isas():
    return ISA_NAMES[: mo_best_isa() + 1]


cdef MoIsa isa_named(name) except *:
    if name is None:
        return current_isa
    for isa, known in enumerate(available_isas()):
        if name == known:
            return <MoIsa><int>isa
    raise ValueError(f"the instruction set must be one of {available_isas()}, not {name!r}")


def get_isa():
    return ISA_NAMES[<int>current_isa]


def set_isa(str name not None):
    """Picks the loops of programs that are compiled from now on."""
    global current_isa
    current_isa = isa_named(name)


def use_libmvec(bint wanted):
    return mo_use_libmvec(wanted)


def use_huge_pages(bint wanted):
    global mo_uses_huge_pages
    mo_uses_huge_pages = wanted


def get_threads():
    return usable_threads()


cdef extern from "routines.h":
    long long mo_gradient_budget


def get_gradient_budget():
    return mo_gradient_budget


def set_gradient_budget(long long nbytes):
    global mo_gradient_budget
    mo_gradient_budget = nbytes


def set_threads(int count):
    global thread_count
    if not 1 <= count <= MO_MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MO_MAX_THREADS}, not {count}")
    thread_count = count


cdef extern from *:
    "static _Thread_local int thread_cap;"
    int thread_cap


def cap_this_thread(int count):
    """Limits the threads of the calls that this thread makes, or with 0 lifts the limit. Gives the last one."""
    global thread_cap
    previous, thread_cap = thread_cap, count
    return previous


cdef inline int usable_threads() noexcept:
    return thread_cap if 0 < thread_cap < thread_count else thread_count


def pooled_bytes():
    return mo_buffer_pooled_bytes()


def find_loop(str name not None, isa=None):
    return <uintptr_t>mo_find_loop(isa_named(isa), name.encode())


def find_in_libmvec(str name not None, isa=None):
    """The address of the loop, and of the function on one vector that it calls."""
    cdef MoLibmvecEntry entry = mo_find_in_libmvec(isa_named(isa), name.encode())
    return <uintptr_t>entry.loop, <uintptr_t>entry.function


def find_fold(str name not None, isa=None):
    return <uintptr_t>mo_find_fold(isa_named(isa), name.encode())


def find_dot(intptr_t itemsize, isa=None):
    return <uintptr_t>mo_find_dot(isa_named(isa), itemsize)


def find_copy(intptr_t itemsize, isa=None):
    return <uintptr_t>mo_find_copy(isa_named(isa), itemsize)


def find_routine(str name not None, isa=None):
    return <uintptr_t>mo_find_routine(isa_named(isa), name.encode())


cdef extern from "coefficients.h":
    const float EXPM1_F32[5]
    const double EXPM1_F64[10]
    const float LOG1P_F32[8]
    const float LOG_ERFC_F32[9]
    double LN2_HIGH_F32, LN2_LOW_F32, LN2_HIGH_F64, LN2_LOW_F64


def maths_constants():
    return {
        "expm1_f32": [value for value in EXPM1_F32],
        "expm1_f64": [value for value in EXPM1_F64],
        "log1p_f32": [value for value in LOG1P_F32],
        "log_erfc_f32": [value for value in LOG_ERFC_F32],
        "ln2_f32": [LN2_HIGH_F32, LN2_LOW_F32],
        "ln2_f64": [LN2_HIGH_F64, LN2_LOW_F64],
    }


cdef extern from *:
    """
    #define ARRAY_FUNCTION(dtype, member) ((uintptr_t)PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))->member)
    #define argmax_of(dtype) ARRAY_FUNCTION(dtype, argmax)
    #define argmin_of(dtype) ARRAY_FUNCTION(dtype, argmin)
    #define sort_of(dtype) ARRAY_FUNCTION(dtype, sort[NPY_QUICKSORT])
    #define stable_argsort_of(dtype) ARRAY_FUNCTION(dtype, argsort[NPY_STABLESORT])
    """
    uintptr_t argmax_of(object dtype)
    uintptr_t argmin_of(object dtype)
    uintptr_t sort_of(object dtype)
    uintptr_t stable_argsort_of(object dtype)


def find_array_function(str name not None, cnp.dtype dtype not None):
    """The address of NumPy's argmax, argmin, sort or stable argsort for a row of a numeric dtype."""
    address = dtype.kind in "biufc" and {
        "argmax": argmax_of(dtype),
        "argmin": argmin_of(dtype),
        "sort": sort_of(dtype),
        "argsort": stable_argsort_of(dtype),
    }[name]
    if not address:
        raise TypeError(f"NumPy {np.__version__} has no native {name} for {dtype}")
    return address


# NumPy 2.5 does not declare this field to Cython, which then takes the Python attribute of the same name.
cdef extern from *:
    "#define type_numbers_of(function) (((PyUFuncObject *)(function))->types)"
    const char *type_numbers_of(object function)


def find_ufunc_loop(cnp.ufunc function not None, tuple dtypes not None):
    """The address and the data of a ufunc's inner loop for these inputs and outputs, or None."""
    cdef int loop, k
    if len(dtypes) != function.nargs:
        raise ValueError(f"{function.__name__} has {function.nargs} operands, not {len(dtypes)}")
    for loop in range(function.ntypes):
        for k in range(function.nargs):
            if cnp.PyArray_DescrFromType(type_numbers_of(function)[loop * function.nargs + k]) != dtypes[k]:
                break
        else:
            if function.functions[loop] != NULL:
                return <intptr_t>function.functions[loop], <intptr_t>(function.data[loop] if function.data else NULL)
    return None


