/*
 * scan.c
 *		Reading the log in order.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "log/gate.h"
#include "log/scan.h"
#include "log/summary.h"

/* To go through the index is cheaper than to step past this many positions. */
#define SEEK_DISTANCE 128

PG_FUNCTION_INFO_V1(outbox_find);
PG_FUNCTION_INFO_V1(outbox_head);
PG_FUNCTION_INFO_V1(outbox_position_before);

LogScan *
scan_begin(int64 after, Snapshot snapshot)
{
	LogScan *scan = palloc0(sizeof(LogScan));

	scan->snapshot = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	scan->context = CurrentMemoryContext;
	scan->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga log row", ALLOCSET_SMALL_SIZES);
	ring_load(&scan->ring, scan->snapshot);
	scan->position = Max(after, scan->ring.floor);
	scan->limit = PG_INT64_MAX;
	return scan;
}

/* The lock can go: a segment is never emptied while a snapshot may read it. */
static void
close_segment(RowScan *rows)
{
	Relation rel = rows->rel;

	rows_end(rows);
	table_close(rel, AccessShareLock);
}

static void
close_segments(LogScan *scan)
{
	for (int i = 0; i < RING_SIZE; i++)
	{
		if (scan->segments[i])
			close_segment(scan->segments[i]);
		scan->segments[i] = NULL;
	}
	scan->lines.len = 0;
}

void
scan_seek(LogScan *scan, int64 position)
{
	Assert(position >= scan->position);
	if (position - scan->position > SEEK_DISTANCE)
		close_segments(scan);
	for (; scan->position < position && scan->lines.len > 0; scan->position++)
		message_skip(&scan->lines);
	scan->position = position;
}

void
scan_end(LogScan *scan)
{
	close_segments(scan);
	UnregisterSnapshot(scan->snapshot);
	MemoryContextDelete(scan->row_context);
	pfree(scan);
}

static int64
last_of(RowScan *rows)
{
	return DatumGetInt64(rows_value(rows, RING_LAST_SEQ));
}

static int64
first_of(RowScan *rows)
{
	return last_of(rows) - DatumGetInt64(rows_value(rows, RING_COUNT)) + 1;
}

static RowScan *
open_segment(const Segment *segment, Snapshot snapshot, int64 after)
{
	ScanKeyData key;

	rows_key_int64(&key, 1, BTGreaterStrategyNumber, after);
	return rows_scan(rows_open(segment->table, AccessShareLock), segment->index, snapshot, 1, &key);
}

/* A segment's first row that reaches past the scan's position, or NULL. */
static RowScan *
peek(LogScan *scan, int n)
{
	RowScan *rows = scan->segments[n];
	MemoryContext caller;

	if (scan->exhausted[n] || scan->ring.segments[n].last_seq <= scan->position)
		return NULL;
	if (rows && last_of(rows) > scan->position)
		return rows;

	caller = MemoryContextSwitchTo(scan->context);
	if (rows == NULL)
		rows = scan->segments[n] =
			open_segment(&scan->ring.segments[n], scan->snapshot, scan->position);
	do
		scan->exhausted[n] = !rows_next(rows);
	while (!scan->exhausted[n] && last_of(rows) <= scan->position);
	MemoryContextSwitchTo(caller);
	return scan->exhausted[n] ? NULL : rows;
}

/* Make scan->row the next row of the log, and move the position up to its start. */
static bool
find_row(LogScan *scan)
{
	RowScan *best = NULL;

	for (int n = 0; n < scan->ring.nsegments; n++)
	{
		RowScan *rows = peek(scan, n);

		if (rows && (best == NULL || first_of(rows) < first_of(best)))
			best = rows;
		if (best && first_of(best) <= scan->position + 1)
			break;
	}
	if (best == NULL)
		return false;

	scan->at_hole = first_of(best) > scan->position + 1 && !scan->skip_holes;
	if (scan->at_hole)
		return false;

	gate_flush_row(best->slot);
	scan->position = Max(scan->position, first_of(best) - 1);
	scan->row = best;
	return true;
}

bool
scan_next_row(LogScan *scan, LogRow *row)
{
	if (!find_row(scan))
		return false;
	row->first = first_of(scan->row);
	row->last = scan->position = last_of(scan->row);
	row->committed_at = DatumGetTimestampTz(rows_value(scan->row, RING_COMMITTED_AT));
	scan->lines.len = 0;
	return true;
}

/* False if the current row is void, or lacks the clue. */
static bool
load_row(LogScan *scan)
{
	MemoryContext caller;

	MemoryContextReset(scan->row_context);
	if (rows_is_null(scan->row, RING_LINES))
		return false;
	caller = MemoryContextSwitchTo(scan->row_context);
	scan->lines = slice_of_text(DatumGetTextPP(rows_value(scan->row, RING_LINES)));
	MemoryContextSwitchTo(caller);
	if (!slice_contains(scan->lines, scan->clue))
		scan->lines.len = 0;
	return scan->lines.len > 0;
}

static void
sift(LogScan *scan)
{
	int64 position =
		summary_skip(scan->terms, scan->snapshot, scan->position, scan->limit, &scan->sifted);

	if (position > scan->position)
		scan_seek(scan, position);
}

static bool
load_lines(LogScan *scan)
{
	for (;;)
	{
		if (scan->terms != NIL && scan->position >= scan->sifted)
			sift(scan);
		if (!find_row(scan) || scan->position >= scan->limit)
			return false;
		if (load_row(scan))
			break;
		scan->position = Min(last_of(scan->row), scan->limit);
	}
	for (int64 seq = first_of(scan->row); seq <= scan->position; seq++)
		message_skip(&scan->lines);
	return true;
}

static void
parse_line(LogScan *scan, Slice *lines, int64 seq, Message *message)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->row_context);

	message_parse(lines, message);
	MemoryContextSwitchTo(caller);
	message->seq = seq;
	message->committed_at = DatumGetTimestampTz(rows_value(scan->row, RING_COMMITTED_AT));
}

bool
scan_next(LogScan *scan, Message *message)
{
	if (scan->position >= scan->limit || (scan->lines.len == 0 && !load_lines(scan)))
		return false;
	parse_line(scan, &scan->lines, ++scan->position, message);
	return true;
}

/* Rows are indexed by their ends, and the one that holds the limit may end after it. */
static RowScan *
open_segment_at_limit(LogScan *scan, const Segment *segment)
{
	RowScan *rows = open_segment(segment, scan->snapshot, scan->limit - 1);
	int64 end = rows_next(rows) ? last_of(rows) : scan->limit;
	Relation rel = rows->rel;
	ScanKeyData key;

	rows_end(rows);
	rows_key_int64(&key, 1, BTLessEqualStrategyNumber, end);
	return rows_scan(rel, segment->index, scan->snapshot, 1, &key);
}

/* A segment's last row that starts within the limit, or NULL. */
static RowScan *
peek_back(LogScan *scan, int n)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);

	if (scan->segments[n] == NULL)
	{
		scan->segments[n] = open_segment_at_limit(scan, &scan->ring.segments[n]);
		scan->exhausted[n] = !rows_previous(scan->segments[n]);
	}
	while (!scan->exhausted[n] && first_of(scan->segments[n]) > scan->limit)
		scan->exhausted[n] = !rows_previous(scan->segments[n]);
	MemoryContextSwitchTo(caller);
	return scan->exhausted[n] ? NULL : scan->segments[n];
}

static Slice
take_last_line(Slice *lines)
{
	int end = lines->len;

	do
		lines->len--;
	while (lines->len > 0 && lines->data[lines->len - 1] != '\n');
	return (Slice){lines->data + lines->len, end - lines->len};
}

static bool
load_lines_back(LogScan *scan)
{
	while (scan->limit > scan->position)
	{
		scan->row = NULL;
		for (int n = 0; n < scan->ring.nsegments; n++)
		{
			RowScan *rows = peek_back(scan, n);

			if (rows && (scan->row == NULL || last_of(rows) > last_of(scan->row)))
				scan->row = rows;
		}
		if (scan->row == NULL)
			return false;

		gate_flush_row(scan->row->slot);
		if (load_row(scan))
		{
			scan->limit = Min(scan->limit, last_of(scan->row));
			for (int64 seq = last_of(scan->row); seq > scan->limit && scan->lines.len > 0; seq--)
				take_last_line(&scan->lines);
			return scan->lines.len > 0;
		}
		scan->limit = first_of(scan->row) - 1;
	}
	return false;
}

bool
scan_previous(LogScan *scan, Message *message)
{
	Slice line;

	if ((scan->lines.len == 0 && !load_lines_back(scan)) || scan->limit <= scan->position)
		return false;
	line = take_last_line(&scan->lines);
	parse_line(scan, &line, scan->limit--, message);
	return true;
}

int64
scan_head(void)
{
	LogScan *scan = scan_begin(0, NULL);
	int64 head = scan->position;

	for (int n = scan->ring.nsegments - 1; n >= 0 && scan->ring.segments[n].last_seq > head; n--)
	{
		RowScan *rows = open_segment(&scan->ring.segments[n], scan->snapshot, head);

		if (rows_previous(rows))
			head = last_of(rows);
		close_segment(rows);
	}
	scan_end(scan);
	return head;
}

Datum
outbox_head(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(scan_head());
}

/* Rows are in order of commit, so this is a binary search. */
int64
scan_position_before(TimestampTz time)
{
	int64 low = 0;
	int64 high = scan_head();

	while (low < high)
	{
		int64 middle = low + (high - low) / 2;
		LogScan *scan = scan_begin(middle, NULL);
		LogRow row;
		bool found;

		/* A void row is dated by the relay's finding, which says nothing of its place. */
		scan->skip_holes = true;
		do
			found = scan_next_row(scan, &row);
		while (found && rows_is_null(scan->row, RING_LINES));

		if (found && row.committed_at < time)
			low = row.last;
		else
			high = middle;
		low = Max(low, scan->ring.floor);
		scan_end(scan);
	}
	return low;
}

Datum
outbox_position_before(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(scan_position_before(PG_GETARG_TIMESTAMPTZ(0)));
}

void
scan_look_for_id(LogScan *scan, const pg_uuid_t *id)
{
	char *formatted = palloc(ID_TEXT_LEN);

	id_format(id, formatted);
	scan->clue = (Slice){formatted, ID_TEXT_LEN};
	scan->terms = summary_term(scan->clue);
}

/* The first position in a range whose message has this id, or 0. */
static int64
find_between(int64 after, int64 limit, const pg_uuid_t *id, TimestampTz *created_at)
{
	LogScan *scan = scan_begin(after, NULL);
	int64 seq = 0;
	Message message;

	scan_look_for_id(scan, id);
	scan->limit = limit;
	scan->skip_holes = true;
	while (seq == 0 && scan_next(scan, &message))
	{
		if (id_equals(&message.id, id))
		{
			seq = message.seq;
			*created_at = message.origin == MESSAGE_RECEIVED ? DT_NOBEGIN : message.created_at;
		}
	}
	scan_end(scan);
	return seq;
}

/*
 * Nobody knew an id before we drew it.  But senders and adopted tables bring ids
 * of their own, whose time means nothing: so find the message that it was drawn for.
 */
int64
scan_position_before_id(const pg_uuid_t *id)
{
	TimestampTz drawn_at = id_time(id);
	int64 start = scan_position_before(drawn_at);
	TimestampTz created_at = DT_NOBEGIN;

	if (start > 0)
		find_between(start, PG_INT64_MAX, id, &created_at);
	return created_at >= drawn_at && created_at < drawn_at + MILLISECONDS(1) ? start : 0;
}

/* An id that we drew says when, and its commit came soon after; any other may be anywhere. */
Datum
outbox_find(PG_FUNCTION_ARGS)
{
	pg_uuid_t *id = PG_GETARG_UUID_P(0);
	int64 start = scan_position_before(id_time(id));
	TimestampTz created_at;
	int64 seq = find_between(start, PG_INT64_MAX, id, &created_at);

	if (seq == 0)
		seq = find_between(0, start, id, &created_at);
	fcinfo->isnull = seq == 0;
	return Int64GetDatum(seq);
}
