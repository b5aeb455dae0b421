/*
 * rows.c
 *		Reading and writing the extension's own tables without the executor.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "common/rows.h"
#include "compat.h"

Relation
rows_open(CatalogName *table, LOCKMODE lockmode)
{
	return table_open(catalog_relid(table), lockmode);
}

void
rows_close(Relation rel)
{
	table_close(rel, NoLock);
}

RowScan *
rows_scan(Relation rel, CatalogName *index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	RowScan *scan = palloc0(sizeof(RowScan));
	Snapshot fetch_with;

	scan->rel = rel;
	scan->slot = table_slot_create(rel, NULL);
	scan->index = index_open(catalog_relid(index), AccessShareLock);
	scan->snapshot = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());

	/* Only MVCC scans take predicate locks, so fetch more and filter afterwards. */
	fetch_with = scan->snapshot;
	if (IsolationIsSerializable())
	{
		InitNonVacuumableSnapshot(scan->unvacuumed, GlobalVisTestFor(rel));
		fetch_with = &scan->unvacuumed;
	}
	scan->scan = compat_index_beginscan(rel, scan->index, fetch_with, nkeys);
	index_rescan(scan->scan, keys, nkeys, NULL, 0);
	return scan;
}

static bool
step(RowScan *scan, ScanDirection direction)
{
	while (index_getnext_slot(scan->scan, direction, scan->slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (scan->scan->xs_snapshot == scan->snapshot ||
			table_tuple_satisfies_snapshot(scan->rel, scan->slot, scan->snapshot))
		{
			slot_getallattrs(scan->slot);
			return true;
		}
	}
	return false;
}

bool
rows_next(RowScan *scan)
{
	return step(scan, ForwardScanDirection);
}

bool
rows_previous(RowScan *scan)
{
	return step(scan, BackwardScanDirection);
}

void
rows_end(RowScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->slot);
	index_endscan(scan->scan);
	index_close(scan->index, AccessShareLock);
	UnregisterSnapshot(scan->snapshot);
	pfree(scan);
}

void
rows_end_and_close(RowScan *scan)
{
	Relation rel = scan->rel;

	rows_end(scan);
	rows_close(rel);
}

static bool
lock_row(RowScan *scan, LockWaitPolicy policy)
{
	ItemPointerData row = scan->slot->tts_tid;
	TM_FailureData failure;

	if (table_tuple_lock(scan->rel, &row, scan->snapshot, scan->slot, GetCurrentCommandId(true),
						 LockTupleExclusive, policy, 0, &failure) != TM_Ok)
		return false;
	slot_getallattrs(scan->slot);
	return true;
}

bool
rows_try_lock(RowScan *scan)
{
	return lock_row(scan, LockWaitSkip);
}

bool
rows_lock(RowScan *scan)
{
	return lock_row(scan, LockWaitBlock);
}

TransactionId
rows_writer(Relation rel, CatalogName *index, int nkeys, ScanKey keys)
{
	Relation index_rel = index_open(catalog_relid(index), AccessShareLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TransactionId writer = InvalidTransactionId;
	SnapshotData dirty;
	IndexScanDesc scan;

	InitDirtySnapshot(dirty);
	scan = compat_index_beginscan(rel, index_rel, &dirty, nkeys);
	index_rescan(scan, keys, nkeys, NULL, 0);
	if (index_getnext_slot(scan, ForwardScanDirection, slot))
		writer = TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax;
	ExecDropSingleTupleTableSlot(slot);
	index_endscan(scan);
	index_close(index_rel, AccessShareLock);
	return writer;
}

int64
rows_count_gone(Relation rel, CatalogName *index, int nkeys, ScanKey keys, int column, int64 *last)
{
	Relation index_rel = index_open(catalog_relid(index), AccessShareLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	SnapshotData unvacuumed;
	SnapshotData dirty;
	IndexScanDesc scan;
	int64 count = 0;
	bool isnull;

	InitNonVacuumableSnapshot(unvacuumed, GlobalVisTestFor(rel));
	InitDirtySnapshot(dirty);
	scan = compat_index_beginscan(rel, index_rel, &unvacuumed, nkeys);
	index_rescan(scan, keys, nkeys, NULL, 0);
	while (index_getnext_slot(scan, ForwardScanDirection, slot) &&
		   !table_tuple_satisfies_snapshot(rel, slot, &dirty))
	{
		*last = DatumGetInt64(slot_getattr(slot, column + 1, &isnull));
		count++;
	}
	ExecDropSingleTupleTableSlot(slot);
	index_endscan(scan);
	index_close(index_rel, AccessShareLock);
	return count;
}

char *
rows_cstring(RowScan *scan, int column)
{
	return rows_is_null(scan, column) ? NULL : TextDatumGetCString(rows_value(scan, column));
}

void
rows_set_cstring(Datum *values, bool *nulls, int column, const char *string)
{
	nulls[column] = string == NULL;
	values[column] = string ? CStringGetTextDatum(string) : (Datum) 0;
}

void
rows_key_int64(ScanKey key, AttrNumber column, StrategyNumber strategy, int64 value)
{
	static const RegProcedure comparisons[] = {
		[BTLessStrategyNumber] = F_INT8LT,	  [BTLessEqualStrategyNumber] = F_INT8LE,
		[BTEqualStrategyNumber] = F_INT8EQ,	  [BTGreaterEqualStrategyNumber] = F_INT8GE,
		[BTGreaterStrategyNumber] = F_INT8GT,
	};

	ScanKeyInit(key, column, strategy, comparisons[strategy], Int64GetDatum(value));
}

static void
insert_entry(Relation rel, Relation index, HeapTuple tuple, Datum *values, bool *nulls,
			 IndexInfo *info)
{
	index_insert(index, values, nulls, &tuple->t_self, rel,
				 index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, false, info);
}

static bool
is_plain_btree(Relation index)
{
	return index->rd_rel->relam == BTREE_AM_OID &&
		   heap_attisnull(index->rd_indextuple, Anum_pg_index_indexprs, NULL) &&
		   heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL);
}

/* Any index at all, such as one that an administrator has added. */
static void
insert_computed_entry(Relation rel, Relation index, HeapTuple tuple)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	ExprContext *context = GetPerTupleExprContext(estate);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsHeapTuple);
	IndexInfo *info;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	/* Its functions may run queries, and there is no snapshot while a transaction commits. */
	PushActiveSnapshot(GetTransactionSnapshot());
	info = BuildIndexInfo(index);
	context->ecxt_scantuple = ExecStoreHeapTuple(tuple, slot, false);
	if (ExecQual(ExecPrepareQual(info->ii_Predicate, estate), context))
	{
		FormIndexDatum(info, slot, estate, values, nulls);
		insert_entry(rel, index, tuple, values, nulls, info);
		compat_index_insert_cleanup(index, info);
	}
	PopActiveSnapshot();
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

static void
insert_plain_entry(Relation rel, Relation index, HeapTuple tuple, Datum *row, bool *row_nulls)
{
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	for (int i = 0; i < index->rd_index->indnatts; i++)
	{
		int column = index->rd_index->indkey.values[i] - 1;

		values[i] = row[column];
		nulls[i] = row_nulls[column];
	}
	insert_entry(rel, index, tuple, values, nulls, NULL);
}

/* Insert a row, or put it in the place of "old". */
static void
store(Relation rel, ItemPointer old, Datum *values, bool *nulls)
{
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(rel), values, nulls);
	bool lend_snapshot = !ActiveSnapshotSet();
	List *indexes = RelationGetIndexList(rel);
	ListCell *cell;

	/* The heap wants a snapshot for any table with TOAST, and there is none during a commit. */
	if (lend_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());

	if (old)
		compat_heap_update(rel, old, tuple);
	else
		simple_heap_insert(rel, tuple);

	foreach (cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);

		if (index->rd_index->indisready &&
			(!HeapTupleIsHeapOnly(tuple) || compat_index_ignores_hot(index)))
		{
			if (is_plain_btree(index))
				insert_plain_entry(rel, index, tuple, values, nulls);
			else
				insert_computed_entry(rel, index, tuple);
		}
		index_close(index, NoLock);
	}

	if (lend_snapshot)
		PopActiveSnapshot();
	list_free(indexes);
	heap_freetuple(tuple);
}

void
rows_insert(Relation rel, Datum *values, bool *nulls)
{
	store(rel, NULL, values, nulls);
}

void
rows_update(Relation rel, ItemPointer row, Datum *values, bool *nulls)
{
	store(rel, row, values, nulls);
}

void
rows_delete(Relation rel, ItemPointer row)
{
	simple_heap_delete(rel, row);
}
