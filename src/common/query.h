/*
 * query.h
 *		Calling the extension's SQL functions from C.
 */
#ifndef OUTBOX_SAGA_QUERY_H
#define OUTBOX_SAGA_QUERY_H

/*
 * Run a query, as the extension's owner, that returns one value which is passed
 * by value.  NULL comes back as 0.  No argument may be NULL.
 */
extern Datum query_value(const char *sql, int nargs, Oid *types, Datum *values);

#endif
