/*
 * lock.c
 *		Semantic locks: names that one saga at a time holds, from its first action to its end.
 *
 * Each name has a line of rows, ordered by when the sagas started, and its
 * holder stands in front.  A saga that is first in all its lines takes all its
 * locks.  Every line has the same order, so there is no deadlock.
 *
 * Nobody waits for a transaction here.  Whoever leaves a line deletes its row
 * and then reminds the next saga.  A saga that joins too late to be seen by that
 * finds all rows ahead of it being deleted, and reminds itself.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/slice.h"
#include "saga/lock.h"

#define MAX_LOCKS 1000
#define MAX_NAME_BYTES 1024

/* The holder's place in a line. */
#define IN_FRONT DT_NOBEGIN

/* How soon to look again at a line that another transaction is changing. */
#define PATIENCE MILLISECONDS(20)

enum
{
	LINE_NAME,
	LINE_PLACE,
	LINE_INSTANCE,
	LINE_SINCE,
	LINE_ROLE,
	LINE_COLUMNS,
};

typedef enum Standing
{
	STANDING_FIRST,
	STANDING_BEHIND,
	STANDING_UNSETTLED,
} Standing;

static CatalogName lines = CATALOG_NAME("saga", "lock_line");
static CatalogName lines_in_order = CATALOG_NAME("saga", "lock_line_pkey");

static int
unpack(ArrayType *array, Datum **names, bool **nulls)
{
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, names, nulls, &count);
	return count;
}

static Slice
slice_of_name(Datum name)
{
	return slice_of_text(DatumGetTextPP(name));
}

static void
check_name(Datum name, bool isnull)
{
	if (isnull || slice_of_name(name).len == 0)
		ereport(ERROR,
				errcode(isnull ? ERRCODE_NULL_VALUE_NOT_ALLOWED : ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a lock's name must not be null or empty"),
				errhint("Name what the saga changes, as in ARRAY['order:7']."));
	if (slice_of_name(name).len > MAX_NAME_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("a lock's name is too long"),
				errdetail("It has %d bytes, and the limit is %d.", slice_of_name(name).len,
						  MAX_NAME_BYTES),
				errhint("Use an identifier, or a hash of the value."));
}

static int
compare_names(const void *a, const void *b)
{
	Slice left = slice_of_name(*(const Datum *) a);
	Slice right = slice_of_name(*(const Datum *) b);

	return left.len != right.len ? left.len - right.len : memcmp(left.data, right.data, left.len);
}

Datum
lock_names(ArrayType *given)
{
	Datum *names;
	bool *nulls;
	int count = ArrayGetNItems(ARR_NDIM(given), ARR_DIMS(given));

	if (count == 0)
		return 0;
	if (count > MAX_LOCKS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a saga cannot take %d locks; the limit is %d", count, MAX_LOCKS),
				errhint("Take one lock that stands for them all."));

	unpack(given, &names, &nulls);
	for (int i = 0; i < count; i++)
		check_name(names[i], nulls[i]);
	qsort(names, count, sizeof(Datum), compare_names);
	count = (int) qunique(names, count, sizeof(Datum), compare_names);
	return PointerGetDatum(construct_array(names, count, TEXTOID, -1, false, TYPALIGN_INT));
}

static int
names_of(const Instance *instance, Datum **names)
{
	return unpack(DatumGetArrayTypeP(instance->locks), names, NULL);
}

static void
make_keys(ScanKey keys, Datum name, TimestampTz place, const Instance *instance)
{
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, name);
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ, TimestampTzGetDatum(place));
	ScanKeyInit(&keys[2], 3, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(&instance->id));
}

static void
enter(Relation rel, Datum name, TimestampTz place, const Instance *instance)
{
	Datum values[] = {name, TimestampTzGetDatum(place), UUIDPGetDatum(&instance->id),
					  TimestampTzGetDatum(GetCurrentTimestamp()),
					  CStringGetTextDatum(instance->definition->role)};
	bool nulls[LINE_COLUMNS] = {0};

	rows_insert(rel, values, nulls);
}

static bool
leave(Relation rel, Datum name, TimestampTz place, const Instance *instance)
{
	ScanKeyData keys[3];
	RowScan *scan;
	bool found;

	make_keys(keys, name, place, instance);
	scan = rows_scan(rel, &lines_in_order, NULL, 3, keys);
	found = rows_next(scan);
	if (found)
		rows_delete(rel, &scan->slot->tts_tid);
	rows_end(scan);
	return found;
}

/* Is another transaction deleting the current row, or has one done so since the scan began? */
static bool
is_leaving(RowScan *scan)
{
	SnapshotData dirty;

	InitDirtySnapshot(dirty);
	return !table_tuple_satisfies_snapshot(scan->rel, scan->slot, &dirty) ||
		   TransactionIdIsValid(dirty.xmax);
}

void
lock_request(const Instance *instance)
{
	Relation rel = rows_open(&lines, RowExclusiveLock);
	Datum *names;
	int count = names_of(instance, &names);

	for (int i = 0; i < count; i++)
		enter(rel, names[i], instance->started_at, instance);
	rows_close(rel);
	CommandCounterIncrement();
	instance_remind(instance, instance->started_at);
}

static Standing
standing_in_line(Relation rel, Datum name, const Instance *instance)
{
	Standing standing = STANDING_FIRST;
	ScanKeyData keys[3];
	RowScan *scan;

	/* A saga that started later may have been first before ours committed. */
	make_keys(keys, name, IN_FRONT, instance);
	if (TransactionIdIsValid(rows_writer(rel, &lines_in_order, 2, keys)))
		standing = STANDING_UNSETTLED;

	/* Any saga ahead that stays will pass the word when it leaves. */
	scan = rows_scan(rel, &lines_in_order, NULL, 1, keys);
	while (standing != STANDING_BEHIND && rows_next(scan) &&
		   !id_equals(DatumGetUUIDP(rows_value(scan, LINE_INSTANCE)), &instance->id))
		standing = is_leaving(scan) ? STANDING_UNSETTLED : STANDING_BEHIND;
	rows_end(scan);
	return standing;
}

bool
lock_acquire(const Instance *instance)
{
	Relation rel = rows_open(&lines, RowExclusiveLock);
	Standing standing = STANDING_FIRST;
	Datum *names;
	int count = names_of(instance, &names);

	/* Held only until our rows are there for rows_writer() to find. */
	LockDatabaseObject(RelationGetRelid(rel), 0, 0, ExclusiveLock);
	for (int i = 0; i < count && standing == STANDING_FIRST; i++)
		standing = standing_in_line(rel, names[i], instance);
	for (int i = 0; i < count && standing == STANDING_FIRST; i++)
	{
		leave(rel, names[i], instance->started_at, instance);
		enter(rel, names[i], IN_FRONT, instance);
	}
	UnlockDatabaseObject(RelationGetRelid(rel), 0, 0, ExclusiveLock);
	rows_close(rel);
	CommandCounterIncrement();

	if (standing == STANDING_UNSETTLED)
		instance_remind(instance, GetCurrentTimestamp() + PATIENCE);
	return standing == STANDING_FIRST;
}

/* One that is leaving too may count on us, or may roll back: so remind it and the next. */
static void
remind_next(Relation rel, ScanKey by_name)
{
	RowScan *scan = rows_scan(rel, &lines_in_order, NULL, 1, by_name);

	while (rows_next(scan))
	{
		if (DatumGetTimestampTz(rows_value(scan, LINE_PLACE)) != IN_FRONT)
			queue_remind(rows_cstring(scan, LINE_ROLE),
						 DatumGetUUIDP(rows_value(scan, LINE_INSTANCE)), GetCurrentTimestamp());
		if (!is_leaving(scan))
			break;
	}
	rows_end(scan);
}

void
lock_release(const Instance *instance)
{
	Relation rel = rows_open(&lines, RowExclusiveLock);
	Datum *names;
	int count = names_of(instance, &names);

	for (int i = 0; i < count; i++)
	{
		ScanKeyData keys[3];

		if (!leave(rel, names[i], IN_FRONT, instance))
			leave(rel, names[i], instance->started_at, instance);
		CommandCounterIncrement();
		make_keys(keys, names[i], IN_FRONT, instance);
		remind_next(rel, keys);
	}
	rows_close(rel);
}
