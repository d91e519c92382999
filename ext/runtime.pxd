# What the Cython code uses of the runtime.

from libc.stdint cimport int32_t, int64_t, intptr_t, uintptr_t

cdef extern from "loops.h" nogil:
    ctypedef enum MoIsa:
        MO_ISA_BASELINE
    ctypedef void (*MoLoop)(char **, const intptr_t *, const intptr_t *, void *) noexcept
    MoIsa mo_best_isa()
    bint mo_use_libmvec(bint wanted)
    MoLoop mo_find_loop(MoIsa isa, const char *name)
    void *mo_find_fold(MoIsa isa, const char *name)
    void *mo_find_copy(MoIsa isa, intptr_t itemsize)

cdef extern from "pool.h" nogil:
    enum: MO_MAX_THREADS
    int mo_available_cpus()

cdef extern from "buffers.h" nogil:
    void *mo_buffer_alloc(size_t bytes)
    void *mo_buffer_resize(void *buffer, size_t bytes)
    void mo_buffer_free(void *buffer)
    size_t mo_buffer_pooled_bytes()

cdef extern from "program.h" nogil:
    enum:
        MO_MAX_DIMS, MO_MAX_ARGS, MO_MAX_OPERANDS, MO_MAX_VALUES, MO_MAX_STREAMS
        MO_SLOT_ADDRESS, MO_SLOT_ARENA, MO_SLOT_SCRATCH, MO_SLOT_FIRST_ARRAY
        MO_OK, MO_RAISED

    ctypedef struct MoOperand:
        intptr_t slot, offset, tile_step
        intptr_t *strides

    ctypedef enum MoOpcode:
        MO_LOOP, MO_COPY, MO_FOLD, MO_BORROWED_FOLD, MO_CHECK

    ctypedef struct MoInstruction:
        MoOpcode opcode
        int count, fault
        void *function
        void *data
        intptr_t *values
        intptr_t *steps

    ctypedef struct MoSweep:
        intptr_t block_rows, block_cols, register_count, instruction_count, setup_count
        intptr_t *register_offsets
        MoInstruction *instructions

    ctypedef struct MoRoutine:
        MoLoop loop
        void *data
        bint borrowed
        int batch_rank, fault
        intptr_t core_step_count
        intptr_t *core_steps
        intptr_t *parameters

    ctypedef struct MoTask:
        int rank, tiled_dim
        intptr_t *dims
        intptr_t tile_length, operand_count
        MoOperand *operands
        MoSweep *sweep
        MoRoutine *routine

    ctypedef struct MoStream:
        intptr_t slot, offset, tile_step, lines

    ctypedef struct MoKernel:
        MoStream *streams
        intptr_t tile_count, task_count, stream_count
        bint parallel, may_raise
        MoTask *tasks

    ctypedef struct MoProgram:
        intptr_t kernel_count, arena_bytes, scratch_bytes
        MoKernel *kernels
        bint parallel

    ctypedef struct MoHost:
        pass

    ctypedef struct MoCall:
        uintptr_t *slots
        char *scratch
        int threads
        const MoHost *host
        void *host_state
        bint polls
        double next_poll
        int64_t value, limit

    int mo_execute(const MoProgram *program, MoCall *call)
    MoLoop mo_find_routine(MoIsa isa, const char *name)

cdef extern from "control.h" nogil:
    enum:
        MO_CONTROL_OPCODE_COUNT, MO_DO_STOP, MO_DO_LAUNCH, MO_DO_FORK
        MO_WANTS_HOST, MO_NO_MEMORY, MO_OUT_OF_BUFFER

    ctypedef struct MoOpcodeInfo:
        const char *name
        const char *operands

    const MoOpcodeInfo *mo_control_opcodes

    ctypedef union MoWord:
        int64_t i

    ctypedef struct MoStep:
        int32_t opcode
        int32_t operands[4]

    ctypedef struct MoBuffer:
        char *start
        size_t size, capacity

    ctypedef struct MoScalarCall:
        MoLoop loop
        void *data
        bint may_raise
        intptr_t count
        intptr_t *registers
        intptr_t *itemsizes

    ctypedef struct MoWindow:
        intptr_t buffer, offset, low, high

    ctypedef struct MoLaunch:
        const MoProgram *program
        bint is_brief
        intptr_t work, window_count
        MoWindow *windows

    ctypedef struct MoControl:
        MoStep *steps
        MoScalarCall *calls
        MoLaunch *launches
        intptr_t register_count, buffer_count, slot_count, arena_bytes, scratch_bytes
        bint parallel

    ctypedef struct MoRun:
        MoWord *registers
        MoBuffer *buffers
        MoCall *call
        intptr_t position
        int64_t *counts
        double *seconds

    bint mo_start_run(const MoControl *control, MoRun *run, MoCall *call, const void *registers)
    void mo_end_run(const MoControl *control, MoRun *run)
    int mo_run_control(const MoControl *control, MoRun *run)
    bint mo_reserve(MoBuffer *buffer, size_t size, bint keeps_contents)
