/*
 * result.h
 *		What a step may add to its saga's data.
 */
#ifndef OUTBOX_SAGA_RESULT_H
#define OUTBOX_SAGA_RESULT_H

#include "fmgr.h"
#include "utils/jsonb.h"

/* Raises unless a command could carry the result as a member of the saga's data.  Returns it. */
extern Jsonb *result_check(Jsonb *result);

/* The optional argument "data" of a function that states a result; checked, or NULL. */
extern Jsonb *result_argument(FunctionCallInfo fcinfo, int n);

#endif
