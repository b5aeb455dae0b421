/*
 * column.h
 *		Reading a table's columns into payloads and keys.
 */
#ifndef OUTBOX_SAGA_COLUMN_H
#define OUTBOX_SAGA_COLUMN_H

#include "executor/tuptable.h"
#include "nodes/pg_list.h"
#include "utils/rel.h"

#include "capture/value.h"

typedef struct Column
{
	AttrNumber number;
	Oid base_type;
	Slice label; /* "name": */
	ValueType *type;
} Column;

/* NULL if there is no such column, or if it is virtual and so has no stored value. */
extern Column *column_find(TupleDesc desc, const char *name, bool big_numbers_as_text);

/* Those of the named columns that exist.  Names are String nodes throughout. */
extern List *column_find_all(TupleDesc desc, List *names);

extern List *column_primary_key(Oid relid);

/* The stored name of the column that a user gave in "argument".  Raises if there is none. */
extern String *column_resolve(Relation rel, const char *given, const char *argument);

extern void column_write(StringInfo out, const Column *column, TupleTableSlot *row, int depth);

/* No data if the value is NULL. */
extern Slice column_text(const Column *column, TupleTableSlot *row);

/* The text of one column, or a JSON array of several. */
extern Slice column_key(List *columns, TupleTableSlot *row);

#endif
