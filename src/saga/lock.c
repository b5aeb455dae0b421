/*
 * lock.c
 *		Semantic locks: names that one saga at a time holds, from its first action to its end.
 *
 * Each name has a line of rows: its holder, and then the sagas that wait, in the
 * order in which they started.  A saga that is first in all its lines takes all
 * its locks.  Every line has the same order, so there is no deadlock.
 *
 * Nobody waits for a transaction here.  Whoever leaves a line deletes its row
 * and then reminds the next saga.  A saga that joins too late to be seen by that
 * finds all rows ahead of it being deleted, and reminds itself.
 *
 * An old snapshot keeps the rows of those who have left, in both parts of a line.
 * Whoever walks over many files a mark, after which later walks begin.  No row can
 * appear before a mark: places come from a sequence, and the interlock keeps
 * walkers out between the drawing of a place and the insertion of its rows.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/sequence.h"
#include "lib/qunique.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/slice.h"
#include "saga/lock.h"

#define MAX_LOCKS 1000
#define MAX_NAME_BYTES 1024

/* So many dead rows are worth a mark. */
#define LONG_WALK 16

/* How soon to look again at a line that another transaction is changing. */
#define PATIENCE MILLISECONDS(20)

enum
{
	LINE_NAME,
	LINE_WAITING,
	LINE_PLACE,
	LINE_INSTANCE,
	LINE_SINCE,
	LINE_ROLE,
	LINE_COLUMNS,
};

/* Lines and marks are both indexed by their first columns: name, waiting and place. */
#define PART_KEYS 3

typedef enum Part
{
	PART_HOLDING,
	PART_WAITING,
} Part;

typedef enum Standing
{
	STANDING_FIRST,
	STANDING_BEHIND,
	STANDING_UNSETTLED,
} Standing;

static CatalogName lines = CATALOG_NAME("saga", "lock_line");
static CatalogName lines_in_order = CATALOG_NAME("saga", "lock_line_pkey");
static CatalogName lines_by_instance = CATALOG_NAME("saga", "lock_line_by_instance");
static CatalogName marks = CATALOG_NAME("saga", "lock_mark");
static CatalogName marks_in_order = CATALOG_NAME("saga", "lock_mark_in_order");
static CatalogName places = CATALOG_NAME("saga", "lock_place");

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

/* The interlock is held for a moment only, and never to the end of a transaction. */
static Relation
open_lines(LOCKMODE interlock)
{
	Relation rel = rows_open(&lines, RowExclusiveLock);

	LockDatabaseObject(RelationGetRelid(rel), 0, 0, interlock);
	return rel;
}

static void
close_lines(Relation rel, LOCKMODE interlock)
{
	UnlockDatabaseObject(RelationGetRelid(rel), 0, 0, interlock);
	rows_close(rel);
	CommandCounterIncrement();
}

static void
enter_all(Relation rel, Part part, const Instance *instance)
{
	Datum values[LINE_COLUMNS] = {
		[LINE_WAITING] = BoolGetDatum(part == PART_WAITING),
		[LINE_PLACE] = Int64GetDatum(nextval_internal(catalog_relid(&places), false)),
		[LINE_INSTANCE] = UUIDPGetDatum(&instance->id),
		[LINE_SINCE] = TimestampTzGetDatum(GetCurrentTimestamp()),
		[LINE_ROLE] = CStringGetTextDatum(instance->definition->role),
	};
	bool nulls[LINE_COLUMNS] = {0};
	Datum *names;
	int count = names_of(instance, &names);

	for (int i = 0; i < count; i++)
	{
		values[LINE_NAME] = names[i];
		rows_insert(rel, values, nulls);
	}
}

static void
leave_all(Relation rel, const Instance *instance)
{
	ScanKeyData key;
	RowScan *scan;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(&instance->id));
	scan = rows_scan(rel, &lines_by_instance, NULL, 1, &key);
	while (rows_next(scan))
		rows_delete(rel, &scan->slot->tts_tid);
	rows_end(scan);
	CommandCounterIncrement();
}

/* Make the keys for a part of a line, less the dead rows at its front. */
static void
find_part(Relation rel, Datum name, Part part, const Instance *walker, ScanKey keys)
{
	Relation marks_rel = rows_open(&marks, RowExclusiveLock);
	Datum waiting = BoolGetDatum(part == PART_WAITING);
	RowScan *scan;
	int64 mark;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, name);
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_BOOLEQ, waiting);
	scan = rows_scan(marks_rel, &marks_in_order, NULL, 2, keys);
	mark = rows_previous(scan) ? DatumGetInt64(rows_value(scan, LINE_PLACE)) : 0;
	rows_end(scan);

	rows_key_int64(&keys[2], 3, BTGreaterStrategyNumber, mark);
	if (rows_count_gone(rel, &lines_in_order, PART_KEYS, keys, LINE_PLACE, &mark) >= LONG_WALK)
	{
		Datum values[] = {name, waiting, Int64GetDatum(mark), UUIDPGetDatum(&walker->id)};
		bool nulls[lengthof(values)] = {0};

		rows_insert(marks_rel, values, nulls);
	}
	rows_key_int64(&keys[2], 3, BTGreaterStrategyNumber, mark);
	rows_close(marks_rel);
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
	Relation rel = open_lines(ShareLock);

	enter_all(rel, PART_WAITING, instance);
	close_lines(rel, ShareLock);
	instance_remind(instance, instance->started_at);
}

static Standing
standing_in_line(Relation rel, Datum name, const Instance *instance)
{
	Standing standing = STANDING_FIRST;

	for (Part part = PART_HOLDING; part <= PART_WAITING && standing != STANDING_BEHIND; part++)
	{
		ScanKeyData keys[PART_KEYS];
		RowScan *scan;

		find_part(rel, name, part, instance, keys);

		/* A saga that started later may have been first before ours committed. */
		if (part == PART_HOLDING &&
			TransactionIdIsValid(rows_writer(rel, &lines_in_order, PART_KEYS, keys)))
			standing = STANDING_UNSETTLED;

		/* Any saga ahead that stays will pass the word when it leaves. */
		scan = rows_scan(rel, &lines_in_order, NULL, PART_KEYS, keys);
		while (standing != STANDING_BEHIND && rows_next(scan) &&
			   !id_equals(DatumGetUUIDP(rows_value(scan, LINE_INSTANCE)), &instance->id))
			standing = is_leaving(scan) ? STANDING_UNSETTLED : STANDING_BEHIND;
		rows_end(scan);
	}
	return standing;
}

bool
lock_acquire(const Instance *instance)
{
	Relation rel = open_lines(ExclusiveLock);
	Standing standing = STANDING_FIRST;
	Datum *names;
	int count = names_of(instance, &names);

	for (int i = 0; i < count && standing == STANDING_FIRST; i++)
		standing = standing_in_line(rel, names[i], instance);
	if (standing == STANDING_FIRST)
	{
		leave_all(rel, instance);
		enter_all(rel, PART_HOLDING, instance);
	}
	close_lines(rel, ExclusiveLock);

	if (standing == STANDING_UNSETTLED)
		instance_remind(instance, GetCurrentTimestamp() + PATIENCE);
	return standing == STANDING_FIRST;
}

/* One that is leaving too may count on us, or may roll back: so remind it and the next. */
static void
remind_next(Relation rel, Datum name, const Instance *instance)
{
	bool stays = false;

	for (Part part = PART_HOLDING; part <= PART_WAITING && !stays; part++)
	{
		ScanKeyData keys[PART_KEYS];
		RowScan *scan;

		find_part(rel, name, part, instance, keys);
		scan = rows_scan(rel, &lines_in_order, NULL, PART_KEYS, keys);
		while (!stays && rows_next(scan))
		{
			if (part == PART_WAITING)
				queue_remind(rows_cstring(scan, LINE_ROLE),
							 DatumGetUUIDP(rows_value(scan, LINE_INSTANCE)), GetCurrentTimestamp());
			stays = !is_leaving(scan);
		}
		rows_end(scan);
	}
}

void
lock_release(const Instance *instance)
{
	Relation rel = open_lines(ExclusiveLock);
	Datum *names;
	int count = names_of(instance, &names);

	leave_all(rel, instance);
	for (int i = 0; i < count; i++)
		remind_next(rel, names[i], instance);
	close_lines(rel, ExclusiveLock);
}
