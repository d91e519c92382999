# Builds the runtime's structs from the compiler's tuples, and checks that no access leaves its memory.
#
# Each sequence is made a tuple before it is counted, since converting an item can run code that changes a list.


@cython.final
cdef class Layout:
    cdef MoProgram program
    cdef list blocks  # they own the memory of the structs
    cdef list extents  # for each slot, the lowest offset and one past the highest
    cdef Py_ssize_t fault_count

    def __cinit__(self):
        self.blocks = []

    cdef void *allocate(self, size_t count, size_t size) except NULL:
        block = bytearray(count * size + 1)
        self.blocks.append(block)
        return <char *>block

    cdef intptr_t *words(self, tuple values) except NULL:
        cdef intptr_t *words = <intptr_t *>self.allocate(len(values), sizeof(intptr_t))
        cdef Py_ssize_t i = 0
        for value in values:
            words[i] = value
            i += 1
        return words

    @cython.overflowcheck(True)
    cdef int read_operand(self, MoOperand *operand, MoTask *task, intptr_t tile_count, description) except -1:
        cdef intptr_t itemsize, tile, length, reach, low, high, least, most
        cdef int dim
        place, operand.offset, operand.tile_step, strides, itemsize = description
        strides = tuple(strides)
        require(len(strides) == task.rank and itemsize >= 0, "an operand's layout")
        operand.strides = self.words(strides)
        if isinstance(place, cnp.ndarray):
            require(cnp.PyArray_IS_C_CONTIGUOUS(place), "a constant's layout")
            self.blocks.append(place)
            operand.slot, least, most = MO_SLOT_ADDRESS, 0, cnp.PyArray_NBYTES(place)
        else:
            operand.slot = place
            require(MO_SLOT_ADDRESS < operand.slot < len(self.extents), "an operand's slot")
            least, most = self.extents[operand.slot]
        # Addresses are linear in the tile, so the extremes are in the first, the last full one or the last.
        for tile in (0, max(tile_count - 2, 0), tile_count - 1):
            low = high = operand.offset + tile * operand.tile_step
            for dim in range(task.rank):
                length = task.dims[dim]
                if tile_count > 1 and dim == task.tiled_dim:
                    length = min(task.tile_length, length - tile * task.tile_length)
                    require(length > 0, "a tile's length")
                if length == 0:
                    continue
                reach = (length - 1) * operand.strides[dim]
                low, high = low + min(reach, 0), high + max(reach, 0)
            require(itemsize == 0 or (least <= low and high + itemsize <= most), "an operand's extent")
        if operand.slot == MO_SLOT_ADDRESS:
            operand.offset += <intptr_t>cnp.PyArray_DATA(place)
        return 0

    @cython.overflowcheck(True)
    cdef int read_sweep(self, MoTask *task, description) except -1:
        cdef MoSweep *sweep = <MoSweep *>self.allocate(1, sizeof(MoSweep))
        cdef MoInstruction *instruction
        cdef intptr_t function, data, value, start, end
        cdef int k, opcode
        task.sweep = sweep
        sweep.block_rows, sweep.block_cols, registers, sweep.setup_count, instructions = description
        registers, instructions = tuple(registers), tuple(instructions)
        sweep.register_count, sweep.register_offsets = len(registers), self.words(registers)
        require(task.rank >= 2 and sweep.block_rows > 0 and sweep.block_cols > 0, "a sweep's block")
        require(task.operand_count + sweep.register_count <= MO_MAX_VALUES, "a sweep's size")
        sweep.instruction_count = len(instructions)
        require(0 <= sweep.setup_count <= sweep.instruction_count, "a sweep's setup")
        instruction = sweep.instructions = <MoInstruction *>self.allocate(len(instructions), sizeof(MoInstruction))
        for opcode, address, data, values, steps in instructions:
            require(<int>MO_LOOP <= opcode <= <int>MO_CHECK, "an opcode")
            instruction.opcode = <MoOpcode>opcode
            function, values, steps = PyNumber_Index(address), tuple(values), tuple(steps)
            require(len(values) == len(steps) <= MO_MAX_ARGS, "an instruction's size")
            instruction.count, instruction.values, instruction.steps = len(values), self.words(values), self.words(steps)
            if instruction.opcode == MO_CHECK:
                instruction.fault = function
                require(0 <= function < self.fault_count, "a fault")
            else:
                instruction.function, instruction.data = <void *>function, <void *>data
                require(function != 0, "a loop")
            for k in range(instruction.count):
                value = instruction.values[k] - task.operand_count
                require(-task.operand_count <= value < sweep.register_count, "a value")
                if value >= 0:
                    start = sweep.register_offsets[value]
                    end = start + instruction.steps[k] * sweep.block_rows * sweep.block_cols
                    require(0 <= start <= end <= self.program.scratch_bytes, "a register")
            instruction += 1
        return 0

    cdef int read_routine(self, MoTask *task, description) except -1:
        cdef MoRoutine *routine = <MoRoutine *>self.allocate(1, sizeof(MoRoutine))
        cdef intptr_t loop, data
        task.routine = routine
        loop, data, routine.borrowed, routine.batch_rank, routine.fault, core_steps, parameters = description
        routine.loop, routine.data = <MoLoop>loop, <void *>data
        core_steps = tuple(core_steps)
        routine.core_step_count, routine.core_steps = len(core_steps), self.words(core_steps)
        routine.parameters = self.words(tuple(parameters))
        require(loop != 0 and 1 <= routine.batch_rank <= task.rank, "a routine")
        require(not routine.borrowed or (len(parameters) == 1 and parameters[0] > 0), "a routine's pieces")
        require(-1 <= routine.fault < self.fault_count, "a fault")
        require(task.operand_count <= MO_MAX_ARGS, "a routine's size")
        require(task.operand_count + routine.core_step_count <= MO_MAX_OPERANDS, "a routine's size")
        return 0

    cdef int read_task(self, MoTask *task, intptr_t tile_count, description) except -1:
        cdef Py_ssize_t k
        dims, task.tiled_dim, task.tile_length, operands, sweep, routine = description
        dims, operands = tuple(dims), tuple(operands)
        task.rank, task.dims, task.operand_count = len(dims), self.words(dims), len(operands)
        require(0 <= task.tiled_dim < task.rank <= MO_MAX_DIMS, "a task's rank")
        for k in range(task.rank):
            require(task.dims[k] >= 0, "a task's lengths")
        require(task.operand_count <= MO_MAX_OPERANDS, "a task's size")
        require(tile_count == 1 or tile_count * task.tile_length >= task.dims[task.tiled_dim], "a tiling")
        task.operands = <MoOperand *>self.allocate(task.operand_count, sizeof(MoOperand))
        for k in range(task.operand_count):
            self.read_operand(&task.operands[k], task, tile_count, operands[k])
        return self.read_sweep(task, sweep) if routine is None else self.read_routine(task, routine)

    cdef int read(self, tuple kernels, list extents, Py_ssize_t fault_count) except -1:
        cdef MoKernel *kernel
        cdef MoStream *stream
        cdef Py_ssize_t k
        self.fault_count = fault_count
        self.extents = [None, (0, self.program.arena_bytes), (0, self.program.scratch_bytes), *extents]
        self.program.kernel_count = len(kernels)
        kernel = self.program.kernels = <MoKernel *>self.allocate(len(kernels), sizeof(MoKernel))
        for kernel.tile_count, kernel.parallel, kernel.may_raise, tasks, streams in kernels:
            tasks, streams = tuple(tasks), tuple(streams)
            require(len(streams) <= MO_MAX_STREAMS, "a kernel's streams")
            kernel.stream_count = len(streams)
            stream = kernel.streams = <MoStream *>self.allocate(len(streams), sizeof(MoStream))
            for stream.slot, stream.offset, stream.tile_step, stream.lines in streams:
                require(0 <= stream.slot < len(self.extents), "a stream's slot")
                stream += 1
            require(kernel.tile_count >= 1, "a kernel's tiles")
            self.program.parallel |= kernel.parallel
            kernel.task_count = len(tasks)
            kernel.tasks = <MoTask *>self.allocate(len(tasks), sizeof(MoTask))
            for k in range(kernel.task_count):
                self.read_task(&kernel.tasks[k], kernel.tile_count, tasks[k])
            kernel.is_one_block = kernel.tile_count == kernel.task_count == 1 and not kernel.may_raise and (
                kernel.tasks.sweep != NULL
                and kernel.tasks.rank == 2
                and 0 < kernel.tasks.dims[0] <= kernel.tasks.sweep.block_rows
                and 0 < kernel.tasks.dims[1] <= kernel.tasks.sweep.block_cols
            )
            kernel += 1
        return 0


cdef inline int require(bint ok, const char *what) except -1:
    if not ok:
        raise SystemError(f"megaops built an invalid program ({what.decode()}); please report this")
    return 0
