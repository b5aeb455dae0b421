/*
 * arguments.h
 *		Checks that SQL-callable functions share.
 */
#ifndef OUTBOX_SAGA_ARGUMENTS_H
#define OUTBOX_SAGA_ARGUMENTS_H

#include "fmgr.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

/* Raises the error for a NULL where the argument or option "name" is required. */
extern void arguments_refuse_null(const char *name);

/* Argument n, which the user knows as "name".  A NULL is an error. */
extern Datum arguments_require(FunctionCallInfo fcinfo, int n, const char *name);

/* JSON given as text or json.  Raises, with a hint, if it is not JSON. */
extern Jsonb *arguments_parse_json(Datum json, const char *name);

/*
 * Like arguments_require(), for an argument that has the type named here or is
 * a string that spells one.  Drivers such as JDBC declare every string varchar,
 * which PostgreSQL does not convert unasked.  In SQL, such an argument is
 * "anycompatible", since overloads that differ only in an optional argument
 * would be ambiguous; so its type is checked here.  A function's second one
 * needs an overload.
 */
extern Jsonb *arguments_json(FunctionCallInfo fcinfo, int n, const char *name);
extern Interval *arguments_interval(FunctionCallInfo fcinfo, int n, const char *name);
extern pg_uuid_t *arguments_uuid(FunctionCallInfo fcinfo, int n, const char *name);

/* The same for an "anycompatiblearray" of UUIDs, which may hold no null. */
extern pg_uuid_t *arguments_uuids(FunctionCallInfo fcinfo, int n, const char *name, int *count);

#endif
