/*
 * queue.c
 *		Which instances a role's executors should look at, and when.
 *
 * An instance that has a move ahead has an entry of its own.  That is never
 * locked or updated, and the instance's row says whether there is anything to
 * do.  It stays in place while a saga goes from step to step under one role.
 *
 * A reminder is an entry that anybody may add, without touching the instance.
 * Whoever acts on it removes it.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "common/rows.h"
#include "saga/queue.h"
#include "worker/routine.h"
#include "worker/wake.h"

enum
{
	QUEUE_ROLE,
	QUEUE_DUE,
	QUEUE_INSTANCE,
	QUEUE_REMINDER,
	QUEUE_COLUMNS,
};

static CatalogName queue = CATALOG_NAME("saga", "queue");
static CatalogName queue_in_order = CATALOG_NAME("saga", "queue_pkey");

void
queue_add(const QueueEntry *entry)
{
	Relation rel = rows_open(&queue, RowExclusiveLock);
	Datum values[] = {CStringGetTextDatum(entry->role), TimestampTzGetDatum(entry->due),
					  UUIDPGetDatum(&entry->instance), Int64GetDatum(entry->reminder)};
	bool nulls[QUEUE_COLUMNS] = {0};

	rows_insert(rel, values, nulls);
	rows_close(rel);
	wake_after_transaction(routine_executor_role(entry->role), entry->due);
}

void
queue_remind(const char *role, const pg_uuid_t *instance, TimestampTz due)
{
	int64 unique = (int64) pg_prng_uint64_range(&pg_global_prng_state, 1, PG_INT64_MAX);

	queue_add(&(QueueEntry){role, due, *instance, unique});
}

static bool
delete_entry(const QueueEntry *entry, bool contended)
{
	Relation rel = rows_open(&queue, RowExclusiveLock);
	ScanKeyData keys[QUEUE_COLUMNS];
	RowScan *scan;
	bool ours;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(entry->role));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ,
				TimestampTzGetDatum(entry->due));
	ScanKeyInit(&keys[2], 3, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(&entry->instance));
	rows_key_int64(&keys[3], 4, BTEqualStrategyNumber, entry->reminder);
	scan = rows_scan(rel, &queue_in_order, NULL, lengthof(keys), keys);
	ours = rows_next(scan) && (!contended || rows_try_lock(scan));
	if (ours)
		rows_delete(rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
	return ours;
}

void
queue_remove(const QueueEntry *entry)
{
	delete_entry(entry, false);
}

bool
queue_take(const QueueEntry *reminder)
{
	return delete_entry(reminder, true);
}

static QueueEntry
current_entry(RowScan *scan, const char *role)
{
	return (QueueEntry){role, DatumGetTimestampTz(rows_value(scan, QUEUE_DUE)),
						*DatumGetUUIDP(rows_value(scan, QUEUE_INSTANCE)),
						DatumGetInt64(rows_value(scan, QUEUE_REMINDER))};
}

int
queue_read(const QueueEntry *mark, TimestampTz horizon, QueueEntry *entries, int room)
{
	Relation rel = rows_open(&queue, AccessShareLock);
	ScanKeyData keys[3];
	RowScan *scan;
	int count = 0;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(mark->role));
	ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(mark->due));
	ScanKeyInit(&keys[2], 2, BTLessEqualStrategyNumber, F_TIMESTAMPTZ_LE,
				TimestampTzGetDatum(horizon));
	scan = rows_scan(rel, &queue_in_order, NULL, lengthof(keys), keys);
	while (count < room && rows_next(scan))
	{
		QueueEntry entry = current_entry(scan, mark->role);
		int order = memcmp(&entry.instance, &mark->instance, UUID_LEN);

		if (entry.due > mark->due || order > 0 || (order == 0 && entry.reminder > mark->reminder))
			entries[count++] = entry;
	}
	rows_end_and_close(scan);
	return count;
}

static QueueEntry *
head_of_next_role(Relation rel, const char *role)
{
	QueueEntry *head = NULL;
	ScanKeyData key;
	RowScan *scan;

	ScanKeyInit(&key, 1, BTGreaterStrategyNumber, F_TEXT_GT, CStringGetTextDatum(role));
	scan = rows_scan(rel, &queue_in_order, NULL, 1, &key);
	if (rows_next(scan))
	{
		head = palloc(sizeof(QueueEntry));
		*head = current_entry(scan, rows_cstring(scan, QUEUE_ROLE));
	}
	rows_end(scan);
	return head;
}

List *
queue_heads(void)
{
	Relation rel = rows_open(&queue, AccessShareLock);
	List *heads = NIL;

	for (QueueEntry *head = head_of_next_role(rel, ""); head;
		 head = head_of_next_role(rel, head->role))
		heads = lappend(heads, head);
	rows_close(rel);
	return heads;
}
