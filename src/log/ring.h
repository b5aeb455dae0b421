/*
 * ring.h
 *		The segment tables that hold the log.
 */
#ifndef OUTBOX_SAGA_RING_H
#define OUTBOX_SAGA_RING_H

#include "common/rows.h"

#define RING_SIZE 8

/* The columns of a segment table. */
typedef enum RingColumn
{
	RING_LAST_SEQ,
	RING_COUNT,
	RING_COMMITTED_AT,
	RING_LINES,
	RING_COLUMNS,
} RingColumn;

typedef struct Segment
{
	CatalogName *table;
	CatalogName *index;
	int64 last_seq; /* none of its positions is higher */
} Segment;

/* The segments that a snapshot may read, oldest first; writers use the last. */
typedef struct Ring
{
	int64 floor; /* positions up to here are no longer retained */
	int nsegments;
	Segment segments[RING_SIZE];
} Ring;

/* A NULL snapshot stands for what is committed now. */
extern void ring_load(Ring *ring, Snapshot snapshot);

/* Open the segment that is being written.  Draw positions only after this. */
extern Relation ring_open_current(void);

/* Store the messages at "count" positions from "first"; void them if there are no lines. */
extern void ring_insert(Relation segment, int64 first, int64 count, TimestampTz now, Slice lines);

#endif
