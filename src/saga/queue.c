/*
 * queue.c
 *		Which instances a role's executors should look at, and when.
 *
 * An entry is only a reminder: it is never locked or updated, and the instance's
 * row says whether there is anything to do.  It stays in place while a saga goes
 * from step to step under one role.
 */
#include "postgres.h"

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
	QUEUE_COLUMNS,
};

static CatalogName queue = CATALOG_NAME("saga", "queue");
static CatalogName queue_in_order = CATALOG_NAME("saga", "queue_pkey");

void
queue_add(const QueueEntry *entry)
{
	Relation rel = rows_open(&queue, RowExclusiveLock);
	Datum values[] = {CStringGetTextDatum(entry->role), TimestampTzGetDatum(entry->due),
					  UUIDPGetDatum(&entry->instance)};
	bool nulls[QUEUE_COLUMNS] = {0};

	rows_insert(rel, values, nulls);
	rows_close(rel);
	wake_after_transaction(routine_executor_role(entry->role), entry->due);
}

void
queue_remove(const QueueEntry *entry)
{
	Relation rel = rows_open(&queue, RowExclusiveLock);
	ScanKeyData keys[QUEUE_COLUMNS];
	RowScan *scan;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(entry->role));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ,
				TimestampTzGetDatum(entry->due));
	ScanKeyInit(&keys[2], 3, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(&entry->instance));
	scan = rows_scan(rel, &queue_in_order, NULL, lengthof(keys), keys);
	if (rows_next(scan))
		rows_delete(rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
}

static QueueEntry
current_entry(RowScan *scan, const char *role)
{
	return (QueueEntry){role, DatumGetTimestampTz(rows_value(scan, QUEUE_DUE)),
						*DatumGetUUIDP(rows_value(scan, QUEUE_INSTANCE))};
}

int
queue_read(const QueueEntry *mark, QueueEntry *entries, int room)
{
	Relation rel = rows_open(&queue, AccessShareLock);
	ScanKeyData keys[2];
	RowScan *scan;
	int count = 0;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(mark->role));
	ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(mark->due));
	scan = rows_scan(rel, &queue_in_order, NULL, lengthof(keys), keys);
	while (count < room && rows_next(scan))
	{
		QueueEntry entry = current_entry(scan, mark->role);

		if (entry.due > mark->due || memcmp(&entry.instance, &mark->instance, UUID_LEN) > 0)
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
