# A compiled program: it allocates a call's memory, runs the executor and raises what went wrong.

import atexit
import os
import sys
from math import prod
from time import perf_counter

cdef extern from "host.h":
    const MoHost python_host
    void host_prepare_exit()
    void host_forget_threads()
    object new_pooled_handler()
    void *adopted_buffer
    object PyDataMem_SetHandler(object handler)
    object PyArray_NewFromDescr(PyTypeObject *, cnp.PyArray_Descr *, int, cnp.npy_intp *, void *, void *, int, void *)
    PyTypeObject PyArray_Type

cdef enum:
    FEW_SLOTS = 48
    STACK_BYTES = 32768
    POOLED_OUTPUT_BYTES = 65536

cdef object pooled_handler = new_pooled_handler()

atexit.register(lambda: host_prepare_exit())
os.register_at_fork(after_in_child=lambda: host_forget_threads())

cdef struct Output:
    PyObject *dtype
    int rank
    intptr_t *shape
    intptr_t *strides  # NULL for C order
    bint pooled


cdef inline object new_output(Output *output):
    if output.pooled:
        return new_pooled_output(output)
    Py_INCREF(<object>output.dtype)
    return PyArray_NewFromDescr(&PyArray_Type, <cnp.PyArray_Descr *>output.dtype, output.rank, <cnp.npy_intp *>output.shape, output.strides, NULL, 0, NULL)


cdef object new_pooled_output(Output *output):
    cdef Output plain = output[0]
    plain.pooled = False
    previous = PyDataMem_SetHandler(pooled_handler)
    try:
        return new_output(&plain)
    finally:
        PyDataMem_SetHandler(previous)


cdef bint scipy_reports_errors() except -1:
    """SciPy's errstate belongs to a thread, so its loops follow the caller's only on the caller's thread."""
    special = sys.modules.get("scipy.special")
    if special is not None:
        for kind, action in special.geterr().items():
            # Running out of memory raises by default, on any thread.
            if action != ("raise" if kind == "memory" else "ignore"):
                return True
    return False


cdef int raise_failure(tuple faults, int status, MoCall *call) except -1:
    if call.host_state != NULL:
        error = <object>call.host_state
        Py_DECREF(error)
        raise error
    origin, (error_type, message) = faults[status]
    raise error_type(f"{origin}: {message.format(value=call.value, limit=call.limit)}")


@cython.final
cdef class Program:
    """Runs for one signature. Only a Runner calls it, once it has matched the arguments to that."""

    cdef Layout layout
    cdef Output *outputs
    cdef Py_ssize_t input_count, output_count
    cdef tuple faults
    cdef bint brief, workers_may_raise
    cdef object keep
    cdef readonly object summary
    cdef public list timings  # if set, on a program that one thread has to itself, runs append each kernel's seconds
    # After `patience` calls, `promoter(program)` is called and gives the next patience, or 0 for none.
    cdef public object promoter
    cdef public int64_t patience
    cdef readonly Program successor

    def __cinit__(
        self, list kernels not None, list input_extents not None, list outputs not None, intptr_t arena_bytes,
        intptr_t scratch_bytes, tuple faults not None, bint brief, keep, summary,
    ):
        cdef Layout layout = Layout()
        cdef Output *output
        self.layout, self.faults, self.brief, self.keep, self.summary = layout, faults, brief, keep, summary
        require(arena_bytes >= 0 and scratch_bytes >= 0 and (arena_bytes | scratch_bytes) % 64 == 0, "its memory")
        layout.program.arena_bytes, layout.program.scratch_bytes = arena_bytes, scratch_bytes
        require(scratch_bytes <= PY_SSIZE_T_MAX // (2 * MO_MAX_THREADS), "its memory")
        described = [(tuple(shape), supported_dtype(dtype), PyNumber_Index(size)) for shape, dtype, size in outputs]
        extents = input_extents + [(0, size) for _, _, size in described]
        self.output_count = len(described)
        self.input_count = len(extents) - self.output_count
        layout.read(tuple(kernels), extents, len(faults))
        require(not (brief and layout.program.parallel), "its threads")
        self.workers_may_raise = any([parallel and may_raise for _, parallel, may_raise, _, _ in kernels])
        output = self.outputs = <Output *>layout.allocate(len(described), sizeof(Output))
        for shape, dtype, size in described:
            layout.blocks.append(dtype)
            output.dtype, output.rank, output.shape = <PyObject *>dtype, len(shape), layout.words(shape)
            require(size == prod([output.shape[i] for i in range(output.rank)]) * dtype.itemsize, "an output's size")
            output.pooled = size >= POOLED_OUTPUT_BYTES
            output += 1

    @cython.critical_section
    cdef tuple all_faults(self):
        return self.faults

    @property
    def may_fail(self):
        cdef const MoProgram *program = &self.layout.program
        return bool(self.all_faults()) or any([program.kernels[i].may_raise for i in range(program.kernel_count)])

    def turn_output(self, Py_ssize_t position, tuple order not None):
        """Says that the output has been computed with the axes of the result in this order."""
        require(0 <= position < self.output_count, "an output's position")
        cdef Output *output = &self.outputs[position]
        require(sorted(order) == [*range(output.rank)] and output.strides == NULL, "an output's order")
        lengths = [output.shape[axis] for axis in range(output.rank)]
        places = [order.index(axis) for axis in range(output.rank)]
        itemsize = (<object>output.dtype).itemsize
        output.shape = self.layout.words(tuple([lengths[place] for place in places]))
        output.strides = self.layout.words(tuple([itemsize * prod(lengths[place + 1 :]) for place in places]))

    @cython.critical_section
    def succeed_by(self, Program successor not None):
        """From now on `successor` does the work. Its faults start with this one's, which other threads may still meet."""
        cdef Layout own = self.layout, other = successor.layout
        require(own.extents[MO_SLOT_FIRST_ARRAY:] == other.extents[MO_SLOT_FIRST_ARRAY:], "its successor")
        require(successor.faults[: len(self.faults)] == self.faults, "its successor")
        if self.successor is None:
            self.successor, self.faults, self.promoter, self.patience = successor, successor.faults, None, 0
            mo_set_successor(&own.program, &other.program)

    cdef tuple run(self, const uintptr_t *addresses, int64_t *integer):
        """Given an `integer`, the one output goes there and not into an array."""
        cdef uintptr_t few_slots[FEW_SLOTS]
        cdef char stack[STACK_BYTES + 64]
        cdef const MoProgram *program = mo_fastest_form(&self.layout.program)
        cdef Py_ssize_t i, slot_count = MO_SLOT_FIRST_ARRAY + self.input_count + self.output_count
        cdef MoCall call
        cdef int status
        call.threads = usable_threads() if program.parallel else 1
        if self.workers_may_raise and scipy_reports_errors():
            call.threads = 1
        call.host, call.host_state, call.polls = &python_host, NULL, not self.brief

        cdef size_t working_bytes = program.arena_bytes + call.threads * program.scratch_bytes
        cdef size_t total_bytes = working_bytes + (slot_count * sizeof(uintptr_t) if slot_count > FEW_SLOTS else 0)
        cdef char *heap = NULL
        cdef char *memory = <char *>((<uintptr_t>&stack[0] + 63) & ~<uintptr_t>63)
        if total_bytes > STACK_BYTES:
            memory = heap = <char *>mo_buffer_alloc(total_bytes)
            if heap == NULL:
                raise MemoryError(f"cannot allocate {total_bytes} bytes for temporaries")
        try:
            call.slots = <uintptr_t *>(memory + working_bytes) if slot_count > FEW_SLOTS else few_slots
            call.scratch = memory + program.arena_bytes
            call.slots[<int>MO_SLOT_ADDRESS], call.slots[<int>MO_SLOT_ARENA] = 0, <uintptr_t>memory
            for i in range(self.input_count):
                call.slots[MO_SLOT_FIRST_ARRAY + i] = addresses[i]
            results = PyTuple_New(self.output_count if integer == NULL else 0)
            if integer != NULL:
                call.slots[MO_SLOT_FIRST_ARRAY + self.input_count] = <uintptr_t>integer
            for i in range(PyTuple_GET_SIZE(results)):
                array = new_output(&self.outputs[i])
                call.slots[MO_SLOT_FIRST_ARRAY + self.input_count + i] = <uintptr_t>cnp.PyArray_DATA(<cnp.ndarray>array)
                Py_INCREF(array)
                PyTuple_SET_ITEM(results, i, array)
            if self.timings is not None:
                status = self.run_timed(program, &call)
            elif self.brief:
                status = mo_execute(program, &call)
            else:
                with nogil:
                    status = mo_execute(program, &call)
        finally:
            if heap != NULL:
                mo_buffer_free(heap)
        if status != MO_OK:
            raise_failure(self.all_faults(), status, &call)
        return <tuple>results

    cdef inline tuple call(self, const uintptr_t *addresses):
        """Promotion runs Python, which could move the arguments' memory, so it comes last."""
        results = self.run(addresses, NULL)
        if self.patience and (promoter := self.count_call()) is not None:
            self.patience = promoter(self)
        return results

    @cython.critical_section
    cdef object count_call(self):
        """Gives the promoter to the one call that ends the patience."""
        if self.patience:
            self.patience -= 1
            if not self.patience:
                return self.promoter

    cdef int run_timed(self, const MoProgram *program, MoCall *call) except? -3:
        cdef MoProgram single = program[0]
        cdef int status = MO_OK
        single.kernel_count = 1
        for _ in range(program.kernel_count):
            start = perf_counter()
            with nogil:
                status = mo_execute(&single, call)
            self.timings.append(perf_counter() - start)
            if status != MO_OK:
                break
            single.kernels += 1
        return status
