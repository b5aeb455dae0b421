/*
 * seen.c
 *		The record of what has been received.
 *
 * Recording follows the protocol of INSERT ... ON CONFLICT DO NOTHING, but looks
 * through no snapshot.  So a duplicate is dropped at any isolation level, where
 * the statement would raise a serialization failure.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/rows.h"
#include "common/settings.h"
#include "inbox/seen.h"
#include "log/gate.h"
#include "worker/wake.h"

#define ROWS_PER_STEP 2000
#define WAKE_INTERVAL SECONDS(60)

PG_FUNCTION_INFO_V1(inbox_expire);

/* The columns of inbox.seen. */
enum
{
	COLUMN_ID,
	COLUMN_SCOPE,
	COLUMN_SEEN_AT,
	COLUMNS,
};

typedef struct Recorder
{
	EState *estate;
	ResultRelInfo *target;
	TupleTableSlot *slot;
	TimestampTz now;
} Recorder;

static CatalogName table = CATALOG_NAME("inbox", "seen");
static CatalogName age_index = CATALOG_NAME("inbox", "seen_age");

/* Retention is the relay's job, and inbox.once() alone would never start one. */
static void
call_relay(TimestampTz now)
{
	static TimestampTz called_at = 0;

	if (now - called_at >= WAKE_INTERVAL)
	{
		wake_for_log();
		called_at = now;
	}
}

static void
fill_slot(Recorder *recorder, const Identity *identity)
{
	TupleTableSlot *slot = ExecClearTuple(recorder->slot);

	slot->tts_values[COLUMN_ID] = PointerGetDatum(&identity->id);
	slot->tts_values[COLUMN_SCOPE] = PointerGetDatum(&identity->scope);
	slot->tts_values[COLUMN_SEEN_AT] = TimestampTzGetDatum(recorder->now);
	memset(slot->tts_isnull, false, COLUMNS * sizeof(bool));
	ExecStoreVirtualTuple(slot);
}

/* False if another transaction has got there since we looked. */
static bool
try_insert(Recorder *recorder)
{
	Relation rel = recorder->target->ri_RelationDesc;
	TransactionId xid = GetCurrentTransactionId();
	uint32 token = SpeculativeInsertionLockAcquire(xid);
	bool conflict = false;

	table_tuple_insert_speculative(rel, recorder->slot, GetCurrentCommandId(true), 0, NULL, token);
	list_free(compat_insert_index_tuples_speculatively(recorder->target, recorder->slot,
													   recorder->estate, &conflict));
	table_tuple_complete_speculative(rel, recorder->slot, token, !conflict);
	SpeculativeInsertionLockRelease(xid);
	return !conflict;
}

static bool
record(Recorder *recorder, const Identity *identity)
{
	ItemPointerData existing;

	do
	{
		CHECK_FOR_INTERRUPTS();
		fill_slot(recorder, identity);
		if (!compat_check_index_constraints(recorder->target, recorder->slot, recorder->estate,
											&existing))
			return false;
	} while (!try_insert(recorder));
	return true;
}

/* Of equals, the earlier comes first. */
static int
compare_identities(const void *a, const void *b)
{
	const Identity *left = *(const Identity *const *) a;
	const Identity *right = *(const Identity *const *) b;
	int order = memcmp(left, right, sizeof(Identity));

	return order != 0 ? order : (left > right) - (left < right);
}

int
seen_record(const Identity *identities, int count, bool *is_new)
{
	Relation rel = rows_open(&table, RowExclusiveLock);
	const Identity **sorted = palloc(count * sizeof(Identity *));
	Recorder recorder = {CreateExecutorState(), makeNode(ResultRelInfo),
						 table_slot_create(rel, NULL), GetCurrentTimestamp()};
	int recorded = 0;

	/* All batches go in one order, so those that overlap cannot deadlock. */
	for (int i = 0; i < count; i++)
		sorted[i] = &identities[i];
	qsort((void *) sorted, count, sizeof(Identity *), compare_identities);

	InitResultRelInfo(recorder.target, rel, 0, NULL, 0);
	ExecOpenIndices(recorder.target, true);
	for (int i = 0; i < count; i++)
		recorded += is_new[sorted[i] - identities] = record(&recorder, sorted[i]);
	ExecCloseIndices(recorder.target);
	ExecDropSingleTupleTableSlot(recorder.slot);
	FreeExecutorState(recorder.estate);
	rows_close(rel);

	/*
	 * The sender forgets what we acknowledge.  A synchronous commit of our own comes
	 * after those that recorded the duplicates, and so makes them durable too.
	 */
	if (recorded > 0)
		gate_commit_synchronously();
	else
		(void) gate_pass(PG_INT64_MAX);
	call_relay(recorder.now);
	return recorded;
}

/* Whoever has this lock is alone in deleting, and so never waits for a row. */
static bool
try_lock_expiry(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid(&table), 0, 0);
	return LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

Datum
inbox_expire(PG_FUNCTION_ARGS)
{
	/* Each step of a pass goes on from the last, not over what an old snapshot keeps of it. */
	static TimestampTz reached = DT_NOBEGIN;
	TimestampTz horizon = GetCurrentTimestamp() - SECONDS(settings_inbox_retention);
	ScanKeyData keys[2];
	RowScan *scan;
	int deleted = 0;

	PreventCommandIfReadOnly("outbox.maintain()");
	if (!try_lock_expiry() || !ConditionalLockRelationOid(catalog_relid(&table), RowExclusiveLock))
		PG_RETURN_BOOL(false);

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(reached));
	ScanKeyInit(&keys[1], 1, BTLessStrategyNumber, F_TIMESTAMPTZ_LT, TimestampTzGetDatum(horizon));
	scan = rows_scan(rows_open(&table, NoLock), &age_index, NULL, lengthof(keys), keys);
	for (; deleted < ROWS_PER_STEP && rows_next(scan); deleted++)
	{
		reached = DatumGetTimestampTz(rows_value(scan, COLUMN_SEEN_AT));
		rows_delete(scan->rel, &scan->slot->tts_tid);
	}
	rows_end_and_close(scan);

	if (deleted < ROWS_PER_STEP)
		reached = DT_NOBEGIN;
	PG_RETURN_BOOL(deleted > 0);
}
