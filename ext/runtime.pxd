# What the Cython code uses of the runtime.

from libc.stdint cimport int32_t, int64_t, intptr_t, uint64_t, uintptr_t

cdef extern from "loops.h" nogil:
    ctypedef enum MoIsa:
        MO_ISA_BASELINE
    ctypedef void (*MoLoop)(char **, const intptr_t *, const intptr_t *, void *) noexcept
    MoIsa mo_best_isa()
    bint mo_use_libmvec(bint wanted)

    ctypedef struct MoLibmvecEntry:
        MoLoop loop
        void *function

    MoLibmvecEntry mo_find_in_libmvec(MoIsa isa, const char *name)
    MoLoop mo_find_loop(MoIsa isa, const char *name)
    void *mo_find_fold(MoIsa isa, const char *name)
    void *mo_find_dot(MoIsa isa, intptr_t itemsize)
    void *mo_find_copy(MoIsa isa, intptr_t itemsize)

cdef extern from "pool.h" nogil:
    enum: MO_MAX_THREADS
    int mo_available_cpus()

cdef extern from "buffers.h" nogil:
    bint mo_uses_huge_pages
    void *mo_buffer_alloc(size_t bytes)
    void mo_buffer_free(void *buffer)
    size_t mo_buffer_pooled_bytes()

cdef extern from "program.h" nogil:
    enum:
        MO_MAX_DIMS, MO_MAX_ARGS, MO_MAX_OPERANDS, MO_MAX_VALUES, MO_MAX_STREAMS
        MO_SLOT_ADDRESS, MO_SLOT_ARENA, MO_SLOT_FIRST_ARRAY
        MO_OK

    ctypedef struct MoOperand:
        intptr_t slot, offset, tile_step
        intptr_t *strides

    ctypedef enum MoOpcode:
        MO_LOOP, MO_COPY, MO_FOLD, MO_BORROWED_FOLD, MO_DOT, MO_CHECK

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
        bint parallel, may_raise, is_one_block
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

    void mo_set_successor(MoProgram *program, const MoProgram *successor)
    const MoProgram *mo_fastest_form(const MoProgram *program)
    int mo_execute(const MoProgram *program, MoCall *call)
    MoLoop mo_find_routine(MoIsa isa, const char *name)

cdef extern from "control.h" nogil:
    ctypedef bint cbool "bool"

    enum:
        MO_CONTROL_OPCODE_COUNT, MO_DO_CALL, MO_DO_LOOP, MO_DO_STRIPS, MO_DO_FORK, MO_DO_LAUNCH, MO_DO_STOP
        MO_MAX_OPEN_STRIDES
        MO_DO_SPLAT, MO_NO_MEMORY, MO_OUT_OF_BUFFER, MO_LANES, MO_STRIP_TURNS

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

    ctypedef struct MoOpenOperand:
        intptr_t buffer, offset, itemsize
        uint64_t dims
        intptr_t *strides

    ctypedef struct MoOpenRoutine:
        MoRoutine *routine
        bint may_raise
        int rank, batch_rank
        intptr_t work, scratch_bytes, operand_count, division_count
        intptr_t *dims
        intptr_t *divisions
        MoOpenOperand *operands

    ctypedef struct MoStrip:
        intptr_t guard, register_count, step_count
        MoStep *steps

    ctypedef void *MoNest

    ctypedef struct MoControl:
        MoStep *steps
        MoScalarCall *calls
        MoLaunch *launches
        MoOpenRoutine *routines
        MoStrip *strips
        MoNest *nests
        intptr_t register_count, buffer_count, slot_count
        bint parallel

    ctypedef struct MoRun

    ctypedef struct MoControlHost:
        cbool (*call)(MoRun *run, intptr_t position) noexcept nogil
        cbool (*promote)(MoRun *run, intptr_t position) noexcept nogil

    ctypedef struct MoRun:
        MoWord *registers
        MoBuffer *buffers
        MoCall *call
        const MoControlHost *host
        void *host_data
        int64_t patience
        intptr_t position
        int64_t *counts
        double *seconds

    bint mo_start_run(const MoControl *control, MoRun *run, MoCall *call, const void *registers)
    void mo_end_run(MoRun *run)
    int mo_run_control(MoRun *run, const MoStep *fork)
    void mo_set_nest(MoControl *control, intptr_t position, MoNest nest)
    bint mo_take_step(MoRun *run, intptr_t position)
    bint mo_poll(MoRun *run)
    void mo_fail(MoRun *run, intptr_t position, int64_t value, int64_t limit)
    bint mo_reserve(MoBuffer *buffer, size_t size, bint keeps_contents)
