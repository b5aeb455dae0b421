/*
 * rows.h
 *		Reading and writing the extension's own tables without the executor.
 *
 * No privilege is checked, no trigger, default or constraint other than a
 * unique index applies, and no setting of the session has any say.  Scans take
 * no predicate locks, so they never cause a serialization failure.
 */
#ifndef OUTBOX_SAGA_ROWS_H
#define OUTBOX_SAGA_ROWS_H

#include "access/genam.h"
#include "executor/tuptable.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

#include "common/catalog.h"

typedef struct RowScan
{
	Relation rel;
	TupleTableSlot *slot; /* the current row; its address is slot->tts_tid */

	/* private */
	Relation index;
	IndexScanDesc scan;
	Snapshot snapshot;
	SnapshotData unvacuumed;
} RowScan;

/* The lock lasts to the end of the transaction. */
extern Relation rows_open(CatalogName *table, LOCKMODE lockmode);
extern void rows_close(Relation rel);

/*
 * Scan rel in the order of an index.  Keys name columns of the index.  A NULL
 * snapshot stands for what is committed now, whatever the isolation level.
 */
extern RowScan *rows_scan(Relation rel, CatalogName *index, Snapshot snapshot, int nkeys,
						  ScanKey keys);
extern bool rows_next(RowScan *scan);
extern bool rows_previous(RowScan *scan);
extern void rows_end(RowScan *scan);
extern void rows_end_and_close(RowScan *scan);

extern void rows_key_int64(ScanKey key, AttrNumber column, StrategyNumber strategy, int64 value);

/* The current row's columns, counted from 0.  Nothing is detoasted or copied. */
static inline Datum
rows_value(RowScan *scan, int column)
{
	return scan->slot->tts_values[column];
}

static inline bool
rows_is_null(RowScan *scan, int column)
{
	return scan->slot->tts_isnull[column];
}

/* Lock the current row, unless somebody holds it or has changed it. */
extern bool rows_try_lock(RowScan *scan);

/* Wait for the current row's lock.  False if its holder has changed it: scan again. */
extern bool rows_lock(RowScan *scan);

/* Another transaction, still open, that has written the row with these keys; or none. */
extern TransactionId rows_writer(Relation rel, CatalogName *index, int nkeys, ScanKey keys);

/*
 * How many rows at the start of this range are gone, unless this transaction rolls
 * back, and yet kept for some snapshot?  "last" gets a bigint column of the last one.
 */
extern int64 rows_count_gone(Relation rel, CatalogName *index, int nkeys, ScanKey keys, int column,
							 int64 *last);

/* A text column as a new C string, and back.  NULL stands for NULL. */
extern char *rows_cstring(RowScan *scan, int column);
extern void rows_set_cstring(Datum *values, bool *nulls, int column, const char *string);

/* The caller must keep concurrent writers away from a row that it changes. */
extern void rows_insert(Relation rel, Datum *values, bool *nulls);
extern void rows_update(Relation rel, ItemPointer row, Datum *values, bool *nulls);
extern void rows_delete(Relation rel, ItemPointer row);

#endif
