# cython: language_level=3, wraparound=False, cdivision=True, auto_pickle=False, freethreading_compatible=True
"""The call path: from Python arguments to a running program, with no bytecode in between.

Without a GIL, an attribute that can be rebound is read and written in its object's critical section. Cython does
that for Python code's use of a public one. Counts that only steer tuning may lose an update.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject_Call
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_CheckExact, PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport INT64_MAX, int64_t, intptr_t, uint64_t, uintptr_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memset
from runtime cimport *

import numpy as np

cnp.import_array()
cnp.import_umath()

cdef extern from "Python.h":
    int enter_recursive_call "!!Py_EnterRecursiveCall"(const char *where) except 1
    void leave_recursive_call "Py_LeaveRecursiveCall"()

cdef object numpy_scalar = np.generic

include "machine.pxi"
include "arguments.pxi"
include "program_layout.pxi"
include "program.pxi"
include "runner.pxi"
include "guards.pxi"
include "callback.pxi"
include "stage.pxi"
include "static_call.pxi"
include "library_call.pxi"
include "control_layout.pxi"
include "control.pxi"
include "open_form.pxi"
