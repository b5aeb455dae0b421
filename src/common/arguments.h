/*
 * arguments.h
 *		Checks that SQL-callable functions share.
 */
#ifndef OUTBOX_SAGA_ARGUMENTS_H
#define OUTBOX_SAGA_ARGUMENTS_H

#include "fmgr.h"
#include "utils/jsonb.h"

/* Argument n, which the user knows as "name".  A NULL is an error. */
extern Datum arguments_require(FunctionCallInfo fcinfo, int n, const char *name);

/* JSON given as text or json.  Raises, with a hint, if it is not JSON. */
extern Jsonb *arguments_parse_json(Datum json, const char *name);

#endif
