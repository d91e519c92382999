/* Calls a routine on lengths that only the run knows, as a program of one task that is made on the spot. */
#include "control.h"

/* As for a compiled kernel, in megaops/compiler/cpu/tilings.py. */
#define PARALLEL_WORK 300000
#define MAX_TILES 16

static bool stays_inside(const MoBuffer *buffer, const MoOpenOperand *operand, int64_t offset, const MoTask *task,
                         const intptr_t *strides) {
    int64_t low = offset, high = offset, reach;
    bool overflows = false;
    for (int dim = 0; dim < task->rank; dim++) {
        if (!(operand->dims >> dim & 1)) continue;
        if (!task->dims[dim]) return true;
        overflows |= __builtin_mul_overflow(task->dims[dim] - 1, strides[dim], &reach);
        overflows |= __builtin_add_overflow(reach < 0 ? low : high, reach, reach < 0 ? &low : &high);
    }
    return !overflows && low >= 0 && high <= (int64_t)buffer->size - operand->itemsize;
}

/* Only lengths decide the tiles, so results do not depend on the number of threads. */
static intptr_t cut_into_tiles(const MoOpenRoutine *described, MoTask *task, int64_t work) {
    for (intptr_t i = 0; i < described->division_count && work >= PARALLEL_WORK; i++) {
        const intptr_t dim = described->divisions[2 * i], least = described->divisions[2 * i + 1], n = task->dims[dim];
        if (n < 2 * least) continue;
        const intptr_t even = (n - 1) / MAX_TILES + 1;
        task->tiled_dim = (int)dim, task->tile_length = even > least ? even : least;
        for (intptr_t k = 0; k < task->operand_count; k++)
            task->operands[k].tile_step = task->operands[k].strides[dim] * task->tile_length;
        return (n - 1) / task->tile_length + 1;
    }
    return 1;
}

int mo_call_routine(const MoOpenRoutine *described, MoRun *run) {
    const MoWord *registers = run->registers;
    const int rank = described->rank;
    intptr_t dims[MO_MAX_DIMS], strides[MO_MAX_OPEN_STRIDES], core_steps[MO_MAX_OPERANDS];
    MoOperand operands[MO_MAX_ARGS];
    MoRoutine routine = *described->routine;
    MoTask task = {rank, dims, 0, 0, described->operand_count, operands, NULL, &routine};
    for (int dim = 0; dim < rank; dim++) {
        if ((dims[dim] = registers[described->dims[dim]].i) < 0) return MO_OUT_OF_BUFFER;
        if (!dims[dim] && dim < described->batch_rank) return MO_OK;
    }
    for (intptr_t k = 0; k < task.operand_count; k++) {
        const MoOpenOperand *operand = &described->operands[k];
        const MoBuffer *buffer = &run->buffers[operand->buffer];
        const int64_t offset = registers[operand->offset].i;
        intptr_t *own = strides + k * rank;
        for (int dim = 0; dim < rank; dim++) own[dim] = registers[operand->strides[dim]].i;
        if (!stays_inside(buffer, operand, offset, &task, own)) return MO_OUT_OF_BUFFER;
        operands[k] = (MoOperand){MO_SLOT_ADDRESS, (intptr_t)((uintptr_t)buffer->start + (uintptr_t)offset), 0, own};
    }
    for (intptr_t i = 0; i < routine.core_step_count; i++) core_steps[i] = registers[routine.core_steps[i]].i;
    routine.core_steps = core_steps;

    const int64_t work = registers[described->work].i;
    const intptr_t tile_count = cut_into_tiles(described, &task, work);
    MoKernel kernel = {tile_count, tile_count > 1, described->may_raise, 1, &task, 0, NULL, false};
    const MoProgram program = {1, &kernel, 0, described->scratch_bytes, kernel.parallel, NULL};
    return mo_run_program(&program, run, work, work >= 0 && work < PARALLEL_WORK);
}
