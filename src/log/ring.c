/*
 * ring.c
 *		The segment tables that hold the log.
 *
 * A writer locks the current segment, makes sure that it is still current, and
 * only then writes.  So once a sealed segment has been seen with no writer's lock
 * on it, it will get no further row.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/timestamp.h"

#include "common/slice.h"
#include "log/ring.h"

#define SEGMENT_NAMES(n)                                                                           \
	{CATALOG_NAME("outbox", "log_" #n), CATALOG_NAME("outbox", "log_" #n "_pkey")}

/* The columns of outbox.segment. */
enum
{
	SEGMENT_GENERATION,
	SEGMENT_SEALED_AT,
	SEGMENT_LAST_SEQ,
	SEGMENT_RETIRED,
};

static CatalogName segment_table = CATALOG_NAME("outbox", "segment");
static CatalogName segment_index = CATALOG_NAME("outbox", "segment_pkey");

static struct
{
	CatalogName table;
	CatalogName index;
} names[RING_SIZE] = {
	SEGMENT_NAMES(0), SEGMENT_NAMES(1), SEGMENT_NAMES(2), SEGMENT_NAMES(3),
	SEGMENT_NAMES(4), SEGMENT_NAMES(5), SEGMENT_NAMES(6), SEGMENT_NAMES(7),
};

static void
add_segment(Ring *ring, int64 generation, int64 last_seq)
{
	if (ring->nsegments == RING_SIZE || generation < 0)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("table outbox.segment does not describe a ring"));
	ring->segments[ring->nsegments++] = (Segment){
		.table = &names[generation % RING_SIZE].table,
		.index = &names[generation % RING_SIZE].index,
		.last_seq = last_seq,
	};
}

void
ring_load(Ring *ring, Snapshot snapshot)
{
	Relation rel = rows_open(&segment_table, AccessShareLock);
	RowScan *scan = rows_scan(rel, &segment_index, snapshot, 0, NULL);
	int64 generation = -1;

	ring->floor = 0;
	ring->nsegments = 0;
	while (rows_next(scan))
	{
		int64 last_seq = rows_is_null(scan, SEGMENT_LAST_SEQ)
							 ? PG_INT64_MAX
							 : DatumGetInt64(rows_value(scan, SEGMENT_LAST_SEQ));

		generation = DatumGetInt64(rows_value(scan, SEGMENT_GENERATION));
		if (DatumGetBool(rows_value(scan, SEGMENT_RETIRED)))
			ring->floor = last_seq;
		else
			add_segment(ring, generation, last_seq);
	}
	add_segment(ring, generation + 1, PG_INT64_MAX);
	rows_end(scan);
	table_close(rel, AccessShareLock);
}

Relation
ring_open_current(void)
{
	static CatalogName *current;
	static uint64 cached_version;

	for (;;)
	{
		uint64 version = catalog_table_version(&segment_table);
		Relation segment;

		if (version != cached_version)
		{
			Ring ring;

			ring_load(&ring, NULL);
			current = ring.segments[ring.nsegments - 1].table;
			cached_version = version;
		}

		/* Taking the lock brings in any invalidation. */
		segment = rows_open(current, RowExclusiveLock);
		if (catalog_table_version(&segment_table) == version)
			return segment;
		table_close(segment, RowExclusiveLock);
	}
}

void
ring_insert(Relation segment, int64 first, int64 count, TimestampTz now, Slice lines)
{
	bool nulls[RING_COLUMNS] = {[RING_LINES] = lines.data == NULL};
	Datum values[RING_COLUMNS] = {
		[RING_LAST_SEQ] = Int64GetDatum(first + count - 1),
		[RING_COUNT] = Int64GetDatum(count),
		[RING_COMMITTED_AT] = TimestampTzGetDatum(now),
		[RING_LINES] = lines.data ? slice_to_text(lines) : 0,
	};

	rows_insert(segment, values, nulls);
	if (lines.data)
		pfree(DatumGetPointer(values[RING_LINES]));
}
