/* The block interpreter. It walks the last two dims of a sweep in blocks that fit the L1 cache, and
 * runs every instruction on a block before it moves on, so dispatch is paid per block.
 */
#include <string.h>

#include "program.h"

typedef struct {
    const MoTask *task;
    intptr_t rows, cols;
    uint64_t started; /* the dims along which this is not the first block */
} Block;

typedef struct {
    intptr_t row, col;
} Steps;

static inline Steps steps_of(const Block *block, const MoInstruction *instruction, int position) {
    const MoTask *task = block->task;
    intptr_t value = instruction->values[position];
    if (value < task->operand_count) {
        const intptr_t *strides = task->operands[value].strides + task->rank;
        return (Steps){strides[-2], strides[-1]};
    }
    return (Steps){instruction->steps[position] * block->cols, instruction->steps[position]};
}

static inline bool is_first_visit(const Block *block, const MoOperand *accumulators) {
    for (uint64_t dims = block->started; dims; dims &= dims - 1) {
        if (accumulators->strides[__builtin_ctzll(dims)] == 0) return false;
    }
    return true;
}

/* A ufunc's loop reduces when its first input and its output are the same memory. */
static void fold_with_loop(const MoInstruction *instruction, char *acc, Steps to, char *x, Steps from,
                           const Block *block, bool first) {
    intptr_t itemsize = instruction->steps[0];
    for (intptr_t row = 0; row < block->rows; row++, acc += to.row, x += from.row) {
        intptr_t seeded = 0;
        if (first && (row == 0 || to.row != 0)) {
            seeded = to.col ? block->cols : 1;
            memcpy(acc, x, (size_t)(seeded * itemsize));
        }
        intptr_t count = block->cols - seeded;
        if (count) {
            char *args[] = {acc, x + seeded * itemsize, acc};
            intptr_t steps[] = {to.col, itemsize, to.col};
            ((MoLoop)instruction->function)(args, &count, steps, instruction->data);
        }
    }
}

static inline void fetch_ahead(MoAhead *ahead) {
    for (intptr_t i = 0; i < ahead->count; i++) {
        uintptr_t next = ahead->streams[i].next, end = next + ahead->streams[i].step;
        if (next >= ahead->streams[i].end) continue;
        for (; next < end; next += 64) __builtin_prefetch((const void *)next, 0, 2);
        ahead->streams[i].next = next;
    }
}

static inline __attribute__((always_inline)) int run_block(const Block *block, char *const *values, bool is_top,
                                                           MoAhead *ahead) {
    const MoSweep *sweep = block->task->sweep;
    const MoInstruction *instruction = sweep->instructions, *end = instruction + sweep->instruction_count;
    /* Only compiled loops read past the first. */
    const intptr_t count = block->rows * block->cols;
    const intptr_t dims[] = {count, block->rows, block->cols};
    for (instruction += is_top ? 0 : sweep->setup_count; instruction < end; instruction++) {
        const intptr_t *ids = instruction->values;
        if (ahead) fetch_ahead(ahead);
        if (instruction->opcode == MO_LOOP) {
            /* A fresh array each time, since SciPy's loops advance it. */
            char *args[MO_MAX_ARGS];
#pragma GCC unroll 4
            for (int i = 0; i < instruction->count; i++) args[i] = values[ids[i]];
            ((MoLoop)instruction->function)(args, dims, instruction->steps, instruction->data);
            continue;
        }
        if (instruction->opcode == MO_CHECK) {
            if (memchr(values[ids[0]], 0, instruction->steps[0] ? (size_t)count : 1)) return instruction->fault;
            continue;
        }
        char *target = values[ids[0]], *source = values[ids[1]];
        Steps to = steps_of(block, instruction, 0), from = steps_of(block, instruction, 1);
        if (instruction->opcode == MO_COPY) {
            ((MoCopy)instruction->function)(target, to.row, to.col, source, from.row, from.col, block->rows,
                                            block->cols);
            continue;
        }
        bool first = is_first_visit(block, &block->task->operands[ids[0]]);
        if (instruction->opcode == MO_DOT) {
            const Steps by = steps_of(block, instruction, 2);
            ((MoDot)instruction->function)(target, to.row, to.col, source, from.row, values[ids[2]], by.row, by.col,
                                           block->rows, block->cols, first);
        } else if (instruction->opcode == MO_FOLD) {
            ((MoFold)instruction->function)(target, to.row, to.col, source, from.row, block->rows, block->cols,
                                            first);
        } else {
            fold_with_loop(instruction, target, to, source, from, block, first);
        }
    }
    return MO_OK;
}

static inline void locate_registers(const MoTask *task, char **values, char *scratch) {
    for (intptr_t r = 0; r < task->sweep->register_count; r++) {
        values[task->operand_count + r] = scratch + task->sweep->register_offsets[r];
    }
}

int mo_run_one_block(const MoTask *task, char **values, char *scratch) {
    locate_registers(task, values, scratch);
    return run_block(&(Block){task, task->dims[0], task->dims[1], 0}, values, true, NULL);
}

int mo_run_sweep(const MoTask *task, const intptr_t *dims, char *const *bases, char *scratch, MoAhead *ahead,
                 MoWatch *watch) {
    const MoSweep *sweep = task->sweep;
    const int outer_rank = task->rank - 2;
    const intptr_t operand_count = task->operand_count, rows = dims[outer_rank], cols = dims[outer_rank + 1];
    char *values[MO_MAX_VALUES], *plane[MO_MAX_OPERANDS];
    intptr_t index[MO_MAX_DIMS];

    locate_registers(task, values, scratch);
    for (intptr_t k = 0; k < operand_count; k++) plane[k] = bases[k];
    for (int dim = 0; dim < outer_rank; dim++) index[dim] = 0;
    do {
        uint64_t started = 0;
        for (int dim = 0; dim < outer_rank; dim++) started |= (uint64_t)(index[dim] != 0) << dim;
        for (intptr_t row = 0; row < rows; row += sweep->block_rows) {
            for (intptr_t col = 0; col < cols; col += sweep->block_cols) {
                for (intptr_t k = 0; k < operand_count; k++) {
                    const intptr_t *strides = task->operands[k].strides + outer_rank;
                    values[k] = plane[k] + row * strides[0] + col * strides[1];
                }
                Block block = {
                    .task = task,
                    .rows = rows - row < sweep->block_rows ? rows - row : sweep->block_rows,
                    .cols = cols - col < sweep->block_cols ? cols - col : sweep->block_cols,
                    .started = started | (uint64_t)((row != 0) | (col != 0) << 1) << outer_rank,
                };
                int status = run_block(&block, values, row == 0, ahead);
                if (status != MO_OK || mo_must_stop(watch, block.rows * block.cols)) return status;
            }
        }
    } while (mo_advance(task, dims, outer_rank, index, plane));
    return MO_OK;
}
