/*
 * scan.h
 *		Reading the log in order.
 */
#ifndef OUTBOX_SAGA_SCAN_H
#define OUTBOX_SAGA_SCAN_H

#include "log/message.h"
#include "log/ring.h"

typedef struct LogRow
{
	int64 first;
	int64 last;
	TimestampTz committed_at;
} LogRow;

typedef struct LogScan
{
	/* Everything up to here has been returned, is void, or is not retained. */
	int64 position;

	/* The caller may set these after scan_begin(). */
	int64 limit;	 /* go no further than this */
	bool skip_holes; /* go past holes; then "position" is no use as a cursor */
	Slice clue;		 /* rows whose text lacks this may be passed over */
	List *terms;	 /* and so may spans that have none of these, unless it is NIL: see summary.h */

	bool at_hole; /* the scan has stopped at a hole, not at the end */
	Ring ring;

	/* private */
	Snapshot snapshot;
	MemoryContext context;
	MemoryContext row_context;
	RowScan *segments[RING_SIZE];
	bool exhausted[RING_SIZE];
	RowScan *row;
	Slice lines;
	int64 sifted; /* the summaries rule out nothing more up to here */
} LogScan;

/*
 * Start after a position, or at the oldest retained one if that is higher.  A
 * NULL snapshot stands for what is committed now.  Whatever a scan returns is
 * flushed; with synchronous standbys, the caller must also set the limit.
 */
extern LogScan *scan_begin(int64 after, Snapshot snapshot);
extern void scan_end(LogScan *scan);

/* Jump ahead to a position, as if it had been read. */
extern void scan_seek(LogScan *scan, int64 position);

/* The message is valid until the next call.  Addressed messages are included. */
extern bool scan_next(LogScan *scan, Message *message);

/* Was the message that scan_next() returned the last of its row? */
static inline bool
scan_is_between_rows(const LogScan *scan)
{
	return scan->lines.len == 0;
}

/* Have the scan pass over what it can of the messages that have other ids. */
extern void scan_look_for_id(LogScan *scan, const pg_uuid_t *id);

/*
 * Instead of scan_next(): the last message up to the limit, which then moves below
 * it.  This goes past holes, and down to the scan's position.
 */
extern bool scan_previous(LogScan *scan, Message *message);

/* Step over a whole row, without reading its messages or minding the limit. */
extern bool scan_next_row(LogScan *scan, LogRow *row);

/* The highest position that is committed now, or the floor if there is none. */
extern int64 scan_head(void);

/* The position after which the retained messages were committed at "time" or later. */
extern int64 scan_position_before(TimestampTz time);

/* A position before which no message has or mentions this id: 0, unless it was drawn here. */
extern int64 scan_position_before_id(const pg_uuid_t *id);

#endif
