# Builds control code's structs from the compiler's tuples, and checks each number that a step holds.


def control_opcodes():
    """The name and the operands of each, in order."""
    return [
        (mo_control_opcodes[i].name.decode(), mo_control_opcodes[i].operands.decode())
        for i in range(MO_CONTROL_OPCODE_COUNT)
    ]


cdef list OPERAND_ROLES = [roles for _, roles in control_opcodes()]

LANES = MO_LANES
STRIP_TURNS = MO_STRIP_TURNS


def nest_helpers():
    """The addresses of what machine code calls."""
    return {"take_step": <uintptr_t>mo_take_step, "poll": <uintptr_t>mo_poll, "fail": <uintptr_t>mo_fail}


@cython.final
cdef class ControlLayout:
    cdef MoControl control
    cdef Layout memory  # it owns that of the structs
    cdef tuple programs
    cdef Py_ssize_t step_count
    cdef bint forks, workers_may_raise

    def __cinit__(self):
        self.memory = Layout()

    cdef int read_calls(self, tuple calls) except -1:
        cdef MoScalarCall *call = <MoScalarCall *>self.memory.allocate(len(calls), sizeof(MoScalarCall))
        cdef intptr_t loop, data
        self.control.calls = call
        for loop, data, call.may_raise, registers, itemsizes in calls:
            registers, itemsizes = tuple(registers), tuple(itemsizes)
            require(loop != 0 and len(registers) == len(itemsizes) <= MO_MAX_ARGS, "a call")
            call.loop, call.data, call.count = <MoLoop>loop, <void *>data, len(registers)
            call.registers, call.itemsizes = self.memory.words(registers), self.memory.words(itemsizes)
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
            self.control.parallel |= launch.program.parallel
            self.workers_may_raise |= program.workers_may_raise
            launch += 1
        self.programs = tuple(programs)
        return 0

    cdef intptr_t *registers_among(self, numbers) except NULL:
        check_registers(numbers, self.control.register_count)
        return self.memory.words(numbers)

    cdef int read_routines(self, tuple routines) except -1:
        cdef MoOpenRoutine *described = <MoOpenRoutine *>self.memory.allocate(len(routines), sizeof(MoOpenRoutine))
        cdef MoOpenOperand *operand
        cdef MoTask task
        self.control.routines = described
        for routine, may_raise, described.batch_rank, dims, operands, divisions, work, scratch_bytes in routines:
            dims, operands, divisions = tuple(dims), tuple(operands), tuple(divisions)
            described.rank = task.rank = len(dims)
            described.operand_count = task.operand_count = len(operands)
            require(task.rank <= MO_MAX_DIMS and task.rank * task.operand_count <= MO_MAX_OPEN_STRIDES, "a routine's size")
            self.memory.read_routine(&task, routine)
            described.routine, described.may_raise, described.scratch_bytes = task.routine, may_raise, scratch_bytes
            described.dims, described.work = self.registers_among(dims), self.registers_among((work,))[0]
            for k in range(task.routine.core_step_count):
                require(0 <= task.routine.core_steps[k] < self.control.register_count, "a register's number")
            require(all([0 <= dim < task.rank and least > 0 for dim, least in divisions]), "a routine's tiles")
            require(0 <= described.scratch_bytes < 1 << 40, "its memory")
            described.division_count, described.divisions = len(divisions), self.memory.words(sum(divisions, ()))
            operand = described.operands = <MoOpenOperand *>self.memory.allocate(len(operands), sizeof(MoOpenOperand))
            for operand.buffer, offset, operand.itemsize, operand.dims, strides in operands:
                strides = tuple(strides)
                require(0 <= operand.buffer < self.control.buffer_count and len(strides) == task.rank, "an operand")
                operand.offset, operand.strides = self.registers_among((offset,))[0], self.registers_among(strides)
                operand += 1
            self.control.parallel |= len(divisions) > 0
            self.workers_may_raise |= described.may_raise and len(divisions) > 0
            described += 1
        return 0

    cdef MoStep *read_steps(self, tuple steps, dict counts, bint is_strip) except NULL:
        """`counts` says how many there are of what each letter stands for."""
        cdef MoStep *first = <MoStep *>self.memory.allocate(len(steps) + 1, sizeof(MoStep))
        cdef MoStep *step = first
        cdef int k
        for opcode, *operands in steps:
            step.opcode = opcode
            require(0 <= step.opcode < MO_CONTROL_OPCODE_COUNT, "an opcode")
            if is_strip:
                is_late_splat = step.opcode == MO_DO_SPLAT and step > first and (step - 1).opcode != MO_DO_SPLAT
                require(not (MO_DO_CALL < step.opcode < MO_DO_SPLAT or is_late_splat), "an opcode")
            require((is_strip or step.opcode < MO_DO_SPLAT) and len(operands) == len(OPERAND_ROLES[opcode]), "a step")
            for k, letter in enumerate(OPERAND_ROLES[opcode]):
                step.operands[k] = operands[k]
                require(0 <= step.operands[k] < counts[letter], "a step's operand")
                require(letter != "o" or OPERAND_ROLES[operands[k]] == "wrr", "a fold")
            if step.opcode == MO_DO_CALL:
                self.check_call(&self.control.calls[step.operands[0]], counts["r"], is_strip)
            self.forks |= step.opcode == MO_DO_FORK
            step += 1
        step.opcode = MO_DO_STOP
        return first

    cdef int check_call(self, const MoScalarCall *call, intptr_t register_count, bint is_strip) except -1:
        for k in range(call.count):
            require(0 <= call.registers[k] < register_count - (call.itemsizes[k] > 8), "a register")
            require(not (is_strip and (call.may_raise or call.itemsizes[k] > 8)), "a call")
        return 0

    cdef int read_code(self, tuple steps, tuple strips, dict counts) except -1:
        cdef MoStrip *strip = <MoStrip *>self.memory.allocate(len(strips), sizeof(MoStrip))
        self.control.strips, self.step_count = strip, len(steps) + 1
        self.control.nests = <MoNest *>self.memory.allocate(self.step_count, sizeof(MoNest))
        counts.update(dict.fromkeys("wrps", self.control.register_count), b=self.control.buffer_count)
        counts.update(j=self.step_count, t=len(strips), o=MO_DO_CALL)
        self.control.steps = self.read_steps(steps, counts, False)
        for strip.guard, strip.register_count, own in strips:
            require(0 <= strip.guard < self.control.register_count and 0 <= strip.register_count < 1 << 20, "a strip")
            own = tuple(own)
            strip.step_count = len(own)
            strip.steps = self.read_steps(own, counts | dict.fromkeys("wr", strip.register_count), True)
            strip += 1
        return 0
