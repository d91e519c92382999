/* Our own loops with a generalised ufunc's signature. Their `data` is an MoRoutineCall. */
#ifndef MEGAOPS_ROUTINES_H
#define MEGAOPS_ROUTINES_H

#include "program.h"

#define MO_ROUTINE(name) void name(char **args, const intptr_t *dims, const intptr_t *steps, void *data)

MO_ROUTINE(mo_gather);
MO_ROUTINE(mo_scatter);
MO_ROUTINE(mo_scan);
MO_ROUTINE(mo_scan_columns);
MO_ROUTINE(mo_arg_extreme);
MO_ROUTINE(mo_sort);
MO_ROUTINE(mo_argsort);

#endif
