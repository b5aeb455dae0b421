/*
 * frontier.c
 *		How far the log is whole and durable.  For the relay alone.
 *
 * The README gives the argument for voiding a hole.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/backoff.h"
#include "log/frontier.h"
#include "log/gate.h"
#include "log/position.h"
#include "log/scan.h"
#include "worker/wake.h"

#define CHECKPOINT_DISTANCE 50000

/* Bounds the time that one call takes when the relay is far behind. */
#define MAX_ROWS_PER_CALL 20000

static CatalogName frontier_table = CATALOG_NAME("outbox", "frontier");
static CatalogName frontier_index = CATALOG_NAME("outbox", "frontier_pkey");

static int64 checkpoint = -1;
static int64 whole;	  /* no hole up to here, and flushed */
static int64 durable; /* and on the synchronous standbys too */

/* What we wait for the standbys to have. */
static struct
{
	int64 position;
	XLogRecPtr lsn;
	TimestampTz since;
} replication;

/* The writers that might yet fill the holes below "noted", which is 0 if there are none. */
static struct
{
	int64 noted;
	VirtualTransactionId *writers;
	int nwriters;
	TimestampTz since;
} holes;

/* Load the checkpoint if we have none; else move it up to "whole". */
static void
sync_checkpoint(void)
{
	Relation rel = rows_open(&frontier_table, RowExclusiveLock);
	RowScan *scan = rows_scan(rel, &frontier_index, NULL, 0, NULL);
	bool found = rows_previous(scan);
	Datum value = Int64GetDatum(whole);
	bool isnull = false;

	if (checkpoint < 0)
		whole = found ? DatumGetInt64(rows_value(scan, 0)) : 0;
	else if (found)
		rows_update(rel, &scan->slot->tts_tid, &value, &isnull);
	else
		rows_insert(rel, &value, &isnull);
	checkpoint = whole;
	rows_end_and_close(scan);
}

static void
note_holes(TimestampTz now)
{
	MemoryContext caller;

	holes.noted = scan_head();
	holes.since = now;
	if (holes.writers)
		pfree(holes.writers);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	holes.writers = position_holders(&holes.nwriters);
	MemoryContextSwitchTo(caller);
}

static bool
writers_have_ended(void)
{
	while (holes.nwriters > 0 && VirtualXactLock(holes.writers[holes.nwriters - 1], false))
		holes.nwriters--;
	return holes.nwriters == 0;
}

static void
void_holes(TimestampTz now)
{
	LogScan *scan = scan_begin(whole, NULL);
	LogRow row;

	scan->skip_holes = true;
	for (int64 next = scan->position + 1; next <= holes.noted && scan_next_row(scan, &row);
		 next = row.last + 1)
	{
		if (row.first > next)
		{
			Relation segment = ring_open_current();

			ring_insert(segment, next, row.first - next, now, (Slice){0});
			rows_close(segment);
		}
	}
	scan_end(scan);
	holes.noted = 0;
}

/* Neither a lock's release nor a standby's reply wakes us, so poll, ever more slowly. */
static TimestampTz
poll_again(TimestampTz now, TimestampTz since, int64 slowest)
{
	return now + Min(MILLISECONDS(1) + (now - since) / 8, slowest);
}

static TimestampTz
extend_whole(TimestampTz now)
{
	LogScan *scan = scan_begin(whole, NULL);
	int budget = MAX_ROWS_PER_CALL;
	LogRow row;
	bool at_hole;

	while (budget > 0 && scan_next_row(scan, &row))
		budget--;
	whole = scan->position;
	at_hole = scan->at_hole;
	scan_end(scan);

	if (whole >= holes.noted)
		holes.noted = 0;
	if (!at_hole)
		return budget == 0 ? now : DT_NOEND;

	if (holes.noted == 0)
		note_holes(now);
	if (!writers_have_ended())
		return poll_again(now, holes.since, SECONDS(1));
	void_holes(now);
	return now;
}

static TimestampTz
extend_durable(TimestampTz now)
{
	if (!gate_has_standbys())
		durable = whole;

	while (durable < whole)
	{
		if (replication.position <= durable)
		{
			replication.position = whole;
			replication.lsn = gate_flush_all();
			replication.since = now;
		}
		if (!gate_replicated(replication.lsn))
			return poll_again(now, replication.since, MILLISECONDS(100));
		durable = replication.position;
	}
	return DT_NOEND;
}

int64
frontier_advance(TimestampTz now, TimestampTz *again)
{
	int64 before = durable;
	TimestampTz for_holes;
	TimestampTz for_standbys;

	if (checkpoint < 0 || whole - checkpoint >= CHECKPOINT_DISTANCE)
		sync_checkpoint();

	for_holes = extend_whole(now);
	for_standbys = extend_durable(now);
	*again = Min(for_holes, for_standbys);

	if (durable > before)
	{
		wake_set_durable(durable);
		wake_announce(WAKE_DELIVERY);
	}
	return durable;
}
