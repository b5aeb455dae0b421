/*
 * progress.c
 *		Storing the positions that a subscription is done with.
 *
 * A row that ends at the cursor or below it adds nothing to the union, and all
 * the dead rows of the past are of that kind.  No scan here goes that far down.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/fmgroids.h"

#include "common/rows.h"
#include "delivery/progress.h"

/* The columns of outbox.progress. */
enum
{
	PROGRESS_SUBSCRIPTION,
	PROGRESS_HIGH,
	PROGRESS_RANGES,
	PROGRESS_COLUMNS,
};

static CatalogName progress_table = CATALOG_NAME("outbox", "progress");
static CatalogName progress_index = CATALOG_NAME("outbox", "progress_high");

static RowScan *
scan_from(int32 subscription, int64 high, Snapshot snapshot, LOCKMODE lockmode)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(subscription));
	rows_key_int64(&keys[1], 2, BTGreaterEqualStrategyNumber, high);
	return rows_scan(rows_open(&progress_table, lockmode), &progress_index, snapshot, 2, keys);
}

static void
add_row(Positions *set, RowScan *scan)
{
	ArrayType *array = DatumGetArrayTypePCopy(rows_value(scan, PROGRESS_RANGES));

	if (ARR_NDIM(array) != 1 || ARR_HASNULL(array))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("stored progress is malformed"));
	positions_add_all(set, (PositionRange *) ARR_DATA_PTR(array), ARR_DIMS(array)[0] / 2);
	pfree(array);
}

void
progress_load(int32 subscription, Snapshot snapshot, Positions *set)
{
	RowScan *scan = scan_from(subscription, 0, snapshot, AccessShareLock);

	if (rows_previous(scan))
		add_row(set, scan);
	rows_end_and_close(scan);
	if (set->count == 1)
		return;

	scan = scan_from(subscription, positions_cursor(set) + 1, snapshot, AccessShareLock);
	while (rows_next(scan))
		add_row(set, scan);
	rows_end_and_close(scan);
}

void
progress_save(int32 subscription, Positions *set, int64 from)
{
	RowScan *scan = scan_from(subscription, from, NULL, RowExclusiveLock);
	bool nulls[PROGRESS_COLUMNS] = {false};
	Datum values[PROGRESS_COLUMNS];
	Datum *bounds;

	/* A row that is locked is being replaced by another consumer. */
	while (rows_next(scan))
	{
		add_row(set, scan);
		if (rows_try_lock(scan))
			rows_delete(scan->rel, &scan->slot->tts_tid);
	}

	bounds = palloc(2 * sizeof(Datum) * set->count);
	for (int i = 0; i < set->count; i++)
	{
		bounds[2 * i] = Int64GetDatum(set->ranges[i].first);
		bounds[2 * i + 1] = Int64GetDatum(set->ranges[i].last);
	}
	values[PROGRESS_SUBSCRIPTION] = Int32GetDatum(subscription);
	values[PROGRESS_HIGH] = Int64GetDatum(positions_highest(set));
	values[PROGRESS_RANGES] = PointerGetDatum(construct_array(
		bounds, 2 * set->count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
	rows_insert(scan->rel, values, nulls);
	rows_end_and_close(scan);
}

void
progress_clear(int32 subscription)
{
	RowScan *scan = scan_from(subscription, 0, NULL, RowExclusiveLock);

	while (rows_next(scan))
		rows_delete(scan->rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
}
