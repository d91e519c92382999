# Builds control code's structs from the compiler's tuples, and checks each number that a step holds.


def control_opcodes():
    """The name and the operands of each, in order."""
    return [
        (mo_control_opcodes[i].name.decode(), mo_control_opcodes[i].operands.decode())
        for i in range(MO_CONTROL_OPCODE_COUNT)
    ]


@cython.final
cdef class ControlLayout:
    cdef MoControl control
    cdef Layout memory  # it owns that of the structs
    cdef tuple programs
    cdef Py_ssize_t step_count
    cdef bint forks, workers_may_raise

    def __cinit__(self):
        self.memory = Layout()
        self.memory.blocks = []

    cdef int read_calls(self, tuple calls) except -1:
        cdef MoScalarCall *call = <MoScalarCall *>self.memory.allocate(len(calls), sizeof(MoScalarCall))
        cdef intptr_t loop, data, k
        self.control.calls = call
        for loop, data, call.may_raise, registers, itemsizes in calls:
            registers, itemsizes = tuple(registers), tuple(itemsizes)
            require(loop != 0 and len(registers) == len(itemsizes) <= MO_MAX_ARGS, "a call")
            call.loop, call.data, call.count = <MoLoop>loop, <void *>data, len(registers)
            call.registers, call.itemsizes = self.memory.words(registers), self.memory.words(itemsizes)
            for k in range(call.count):
                require(0 <= call.registers[k] < self.control.register_count - (call.itemsizes[k] > 8), "a register")
            call += 1
        return 0

    cdef int read_launches(self, tuple launches) except -1:
        cdef MoLaunch *launch = <MoLaunch *>self.memory.allocate(len(launches), sizeof(MoLaunch))
        cdef MoWindow *window
        cdef Program program
        self.control.launches, programs = launch, []
        for described, launch.work, windows in launches:
            program, windows = <Program?>described, tuple(windows)
            programs.append(program)
            launch.program, launch.is_brief, launch.window_count = &program.layout.program, program.brief, len(windows)
            require(len(windows) == program.input_count + program.output_count, "a launch")
            window = launch.windows = <MoWindow *>self.memory.allocate(len(windows), sizeof(MoWindow))
            for place, extent in zip(windows, program.layout.extents[MO_SLOT_FIRST_ARRAY:]):
                window.buffer, window.offset = place
                window.low, window.high = extent
                require(0 <= window.buffer < self.control.buffer_count, "a window")
                require(0 <= window.offset < self.control.register_count, "a window")
                window += 1
            self.control.slot_count = max(self.control.slot_count, len(windows))
            self.control.arena_bytes = max(self.control.arena_bytes, launch.program.arena_bytes)
            self.control.scratch_bytes = max(self.control.scratch_bytes, launch.program.scratch_bytes)
            self.control.parallel |= launch.program.parallel
            self.workers_may_raise |= program.workers_may_raise
            launch += 1
        self.programs = tuple(programs)
        return 0

    cdef int read_steps(self, tuple steps, dict counts) except -1:
        """`counts` says how many there are of what each letter stands for."""
        cdef MoStep *step = <MoStep *>self.memory.allocate(len(steps) + 1, sizeof(MoStep))
        cdef int k
        self.control.steps, self.step_count = step, len(steps) + 1
        counts.update(dict.fromkeys("wr", self.control.register_count), b=self.control.buffer_count, j=self.step_count)
        letters = [operands for _, operands in control_opcodes()]
        for opcode, *operands in steps:
            step.opcode = opcode
            require(0 <= step.opcode < MO_CONTROL_OPCODE_COUNT and len(operands) == len(letters[step.opcode]), "a step")
            for k, letter in enumerate(letters[step.opcode]):
                step.operands[k] = operands[k]
                require(0 <= step.operands[k] < counts[letter], "a step's operand")
            self.forks |= step.opcode == MO_DO_FORK
            step += 1
        step.opcode = MO_DO_STOP
        return 0
