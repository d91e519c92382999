/* Sorting one contiguous row. */
#ifndef MEGAOPS_SORTING_H
#define MEGAOPS_SORTING_H

#include "routines.h"

/* The dtypes that have loops of their own, numbered as in megaops/core/ordering.py. */
typedef enum { MO_SORTS_OTHER, MO_SORTS_F4, MO_SORTS_F8, MO_SORTS_I4, MO_SORTS_I8 } MoSortKind;

/* The parameters of the sorting routines. For numeric dtypes, NumPy's functions never touch Python. */
typedef struct {
    int (*sort)(void *values, intptr_t n, void *array);
    int (*stable_argsort)(void *values, intptr_t *positions, intptr_t n, void *array);
    int (*sort_words)(void *words, intptr_t n, void *array);
    intptr_t itemsize, kind;
} MoSorter;

/* Each returns false if there is no memory. */

bool mo_stable_argsort(const MoSorter *sorter, char *values, intptr_t *positions, intptr_t n);

/* Puts the values in order in `to`, or with `by_position` their positions. It can be interrupted. */
bool mo_sort_row(const MoSorter *sorter, char *to, char *from, intptr_t n, bool by_position, MoWatch *watch);

/* The same, but only the places from `first` to `last` need be right, with the rest on their proper sides. */
bool mo_partition_row(const MoSorter *sorter, char *to, char *from, intptr_t n, intptr_t first, intptr_t last,
                      bool by_position, MoWatch *watch);

#endif
