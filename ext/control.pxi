# Runs control code: it gives a call its memory, makes the calls of Python, and hands over the results.
#
# A value that goes to or comes from Python is described as (buffer, dtype, weak type or None, length registers).
# It fills its buffer, in C order.


# From this size on, a result takes over its buffer, which is quicker than a copy.
cdef enum:
    ADOPTED_BYTES = 8192


cdef MoBuffer *buffer_at(MoRun *run, Py_ssize_t count, Py_ssize_t number) except NULL:
    require(0 <= number < count, "a buffer's number")
    return &run.buffers[number]


cdef struct Caller:
    PyObject *control
    PyObject *frame


cdef cbool serve_host(MoRun *run, intptr_t position) noexcept with gil:
    cdef Caller *caller = <Caller *>run.host_data
    try:
        (<Control>caller.control).call_host(run, position, <object>caller.frame)
    except BaseException as error:
        return keep_error(run.call, error)
    return True


cdef cbool serve_promotion(MoRun *run, intptr_t position) noexcept with gil:
    cdef Control control = <Control>(<Caller *>run.host_data).control
    try:
        registers = memoryview((<char *>run.registers)[:len(control.registers)]).cast("q")
        run.patience = control.patience = control.promoter(control, position, registers)
    except BaseException as error:
        return keep_error(run.call, error)
    return True


cdef bint keep_error(MoCall *call, error) noexcept:
    if call.host_state == NULL:
        Py_INCREF(error)
        call.host_state = <void *>error
    return False


cdef MoControlHost control_host = MoControlHost(serve_host, serve_promotion)


@cython.final
cdef class Control:
    """Runs for one signature, as a Program does.

    Its first buffers are the inputs, each from the lowest byte of its extent. A constant is (buffer, array), a
    call of the host (function, operands, results, origin), and a write (input, the buffer with its contents).
    """

    cdef ControlLayout layout
    cdef bytes registers
    cdef Py_ssize_t input_count
    cdef tuple constants, hosts, faults, outputs, writes
    cdef bint brief
    cdef object keep
    cdef readonly object summary
    # These are set before another thread can see it, and only `patience` changes later.
    # If set, to two arrays with an element for each step, runs add their counts and seconds.
    cdef public tuple profile
    # Once runs have interpreted `patience` steps, `promoter(control, position, registers)` gives the next patience.
    cdef public object promoter
    cdef public int64_t patience
    cdef public bint is_serial
    # If set, it takes over a call that fails.
    cdef public Runner arbiter
    # What keeps the nests' code alive, by their positions.
    cdef readonly dict nests

    def __cinit__(
        self, tuple steps not None, bytes registers not None, Py_ssize_t buffer_count, Py_ssize_t input_count,
        tuple constants not None, tuple calls not None, tuple launches not None, tuple hosts not None,
        tuple faults not None, tuple outputs not None, tuple writes not None, bint brief, keep, summary,
        tuple strips=(), tuple routines=(),
    ):
        cdef ControlLayout layout = ControlLayout()
        self.layout, self.registers, self.input_count, self.constants = layout, registers, input_count, constants
        self.hosts, self.faults, self.outputs, self.writes = hosts, faults, outputs, writes
        self.keep, self.summary, self.patience, self.nests = keep, summary, INT64_MAX, {}
        layout.control.register_count, layout.control.buffer_count = len(registers) // sizeof(MoWord), buffer_count
        require(0 <= input_count <= buffer_count < 1 << 31, "its buffers")
        for _, constant in constants:
            require(cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray?>constant), "a constant's layout")
        layout.read_calls(calls)
        layout.read_launches(launches)
        layout.memory.fault_count = len(faults)
        layout.read_routines(routines)
        counts = {"f": len(faults), "c": len(calls), "l": len(launches), "g": len(routines), "h": len(hosts)}
        layout.read_code(steps, strips, counts)
        self.brief = brief and all([(<Program>program).brief for program in layout.programs])

    def add_nest(self, Py_ssize_t position, uintptr_t address, keep):
        """A position keeps its first nest, since another thread may be in it."""
        require(0 <= position < self.layout.step_count and address != 0, "a nest")
        require(self.layout.control.steps[position].opcode in (MO_DO_LOOP, MO_DO_STRIPS), "a nest")
        if self.nests.setdefault(position, keep) is keep:
            mo_set_nest(&self.layout.control, position, <MoNest>address)

    cdef tuple run(
        self, const Arguments *arguments, frame, Py_ssize_t unknown_count, const intptr_t *unknowns, const intptr_t *values
    ):
        """The `unknowns` are an OpenForm's."""
        cdef Py_ssize_t k
        cdef ControlLayout layout = self.layout
        cdef MoCall call
        cdef MoRun run
        call.threads = usable_threads() if layout.control.parallel or layout.forks else 1
        if self.is_serial or ((layout.workers_may_raise or layout.forks) and scipy_reports_errors()):
            call.threads = 1
        call.host, call.host_state, call.polls, call.next_poll = &python_host, NULL, not self.brief, 0
        if not mo_start_run(&layout.control, &run, &call, <char *>self.registers):
            raise MemoryError("cannot allocate the registers")
        try:
            for k in range(unknown_count):
                run.registers[unknowns[3 * k]].i = values[k]
            self.lend_buffers(&run, arguments)
            self.interpret(&run, frame)
            results = tuple([self.array_of(&run, described, True) for described in self.outputs])
            self.write_back(&run, arguments)
            return results
        finally:
            mo_end_run(&run)

    cdef int lend_buffers(self, MoRun *run, const Arguments *arguments) except -1:
        cdef MoBuffer *buffer = run.buffers
        cdef const intptr_t *words = arguments.words
        cdef intptr_t low, high
        cdef Py_ssize_t position
        require(arguments.count == self.input_count, "its inputs")
        for position in range(self.input_count):
            words = read_extent(words, &low, &high)
            buffer[position].start, buffer[position].size = <char *>arguments.addresses[position] + low, high - low
        for number, constant in self.constants:
            buffer = buffer_at(run, self.layout.control.buffer_count, number)
            buffer.start, buffer.size = <char *>cnp.PyArray_DATA(constant), cnp.PyArray_NBYTES(constant)
        return 0

    cdef int interpret(self, MoRun *run, frame) except -1:
        cdef Caller caller = Caller(<PyObject *>self, <PyObject *>frame)
        cdef int64_t[::1] counts
        cdef double[::1] seconds
        cdef int status
        cdef bint may_promote = self.promoter is not None and self.profile is None
        run.host, run.host_data = &control_host, &caller
        if self.profile is not None:
            counts, seconds = self.profile
            require(len(counts) == len(seconds) == self.layout.step_count, "its profile")
            run.counts, run.seconds = &counts[0], &seconds[0]
        if may_promote:
            run.patience = self.patience
        if self.brief:
            status = mo_run_control(run, NULL)
        else:
            with nogil:
                status = mo_run_control(run, NULL)
        if may_promote:
            self.patience = min(self.patience, run.patience)
        return 0 if status == MO_OK else self.raise_failure(status, run)

    cdef int raise_failure(self, int status, MoRun *run) except -1:
        cdef const MoStep *step = &self.layout.control.steps[run.position]
        if status == MO_NO_MEMORY and run.call.host_state == NULL:
            raise MemoryError(f"cannot allocate {run.call.value} bytes for an array")
        require(status != MO_OUT_OF_BUFFER, "an access")
        if step.opcode == MO_DO_LAUNCH:
            raise_failure((<Program>self.layout.programs[step.operands[0]]).all_faults(), status, run.call)
        return raise_failure(self.faults, status, run.call)

    cdef object array_of(self, MoRun *run, described, bint may_take):
        """With `may_take`, the run has no more use for the buffer."""
        cdef intptr_t shape[MO_MAX_DIMS]
        cdef Output output
        cdef Py_ssize_t register
        number, dtype, weak, lengths = described
        cdef MoBuffer *buffer = buffer_at(run, self.layout.control.buffer_count, number)
        output.dtype, output.rank, output.shape, output.pooled = <PyObject *>dtype, 0, shape, False
        output.strides = NULL
        size = supported_dtype(dtype).itemsize
        for register in lengths:
            require(0 <= register < self.layout.control.register_count and output.rank < MO_MAX_DIMS, "a length")
            shape[output.rank] = run.registers[register].i
            size *= shape[output.rank]
            output.rank += 1
        require(0 <= size <= buffer.size, "an array's size")
        if not (may_take and buffer.capacity and size >= ADOPTED_BYTES and size >= buffer.capacity // 2):
            array = new_output(&output)
            if size:
                memcpy(cnp.PyArray_DATA(array), buffer.start, size)
            return array if weak is None else weak(array)
        global adopted_buffer
        adopted_buffer = buffer.start
        try:
            return new_pooled_output(&output)
        finally:
            if adopted_buffer == NULL:
                buffer.capacity = 0
            adopted_buffer = NULL

    cdef int call_host(self, MoRun *run, intptr_t position, frame) except -1:
        cdef MoBuffer *buffer
        cdef cnp.ndarray array
        cdef Py_ssize_t register
        function, operands, results, origin = self.hosts[self.layout.control.steps[position].operands[0]]
        operands = tuple([self.array_of(run, described, False) for described in operands])
        found = function(*operands) if frame is None else (<BaseFrame?>frame).call(function, operands)
        require(len(found) == len(results), "the results of a call")
        for value, (number, dtype, _, lengths) in zip(found, results):
            array = np.asarray(value, dtype, order="C")
            require(cnp.PyArray_NDIM(array) == len(lengths), "the rank of a result")
            buffer = buffer_at(run, self.layout.control.buffer_count, number)
            if not mo_reserve(buffer, cnp.PyArray_NBYTES(array), False):
                raise MemoryError(f"{origin}: cannot allocate {cnp.PyArray_NBYTES(array)} bytes for a result")
            memcpy(buffer.start, cnp.PyArray_DATA(array), buffer.size)
            for axis, register in enumerate(lengths):
                require(0 <= register < self.layout.control.register_count, "a length")
                run.registers[register].i = cnp.PyArray_DIM(array, axis)
        return 0

    cdef int write_back(self, MoRun *run, const Arguments *arguments) except -1:
        """Contents that were updated where they lie need no copy. Others may lie in another input by now.

        The writes are in the order of the inputs.
        """
        cdef MoBuffer *buffer
        cdef const uintptr_t *addresses = arguments.addresses
        cdef const intptr_t *words = arguments.words
        cdef Py_ssize_t position, passed = 0
        cdef intptr_t low = 0, high = 0
        for position, number in self.writes:
            buffer = buffer_at(run, self.layout.control.buffer_count, number)
            require(passed <= position < self.input_count, "a write")
            while passed <= position:
                words, passed = read_extent(words, &low, &high), passed + 1
            require(low == 0 and <size_t>high == buffer.size, "a write")
            if <uintptr_t>buffer.start != addresses[position] and not mo_reserve(buffer, buffer.size, True):
                raise MemoryError(f"cannot allocate {buffer.size} bytes for an array")
        for position, number in self.writes:
            buffer = buffer_at(run, self.layout.control.buffer_count, number)
            if <uintptr_t>buffer.start != addresses[position]:
                memcpy(<char *>addresses[position], buffer.start, buffer.size)
        return 0
