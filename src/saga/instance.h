/*
 * instance.h
 *		One saga's row: reading it, locking it, and writing it back.
 */
#ifndef OUTBOX_SAGA_INSTANCE_H
#define OUTBOX_SAGA_INSTANCE_H

#include "common/rows.h"
#include "saga/definition.h"
#include "saga/queue.h"

/* The columns of saga.instance, which its schema explains. */
typedef struct Instance
{
	pg_uuid_t id;
	const Definition *definition;
	SagaState state;
	TimestampTz started_at;
	TimestampTz updated_at;
	int64 events;
	bool attempting;
	bool erased;
	const char *key;
	const char *cause;
	const char *error;
	const char *attributes;
	Datum locks; /* text[], perhaps toasted; or 0 */
	Datum data;	 /* jsonb, perhaps toasted */

	QueueEntry queued;	 /* with no role if no move is ahead */
	ItemPointerData row; /* invalid for a new one */
} Instance;

/* Finds the row that "snapshot" sees (see rows_scan), or returns NULL. */
extern RowScan *instance_open(const pg_uuid_t *id, Snapshot snapshot, LOCKMODE lockmode);

/* Like instance_open() with the latest snapshot, but raises if there is no such instance. */
extern RowScan *instance_require(const pg_uuid_t *id, LOCKMODE lockmode);

/* A copy of the row.  Raises if its definition is missing. */
extern Instance *instance_read(RowScan *scan);

/* The row as it is committed now.  These raise if there is no such instance. */
extern Instance *instance_get(const pg_uuid_t *id);

/* Waits for a running step, and wakes the executors when the transaction ends. */
extern Instance *instance_lock(const pg_uuid_t *id);

/* For the holder of its lock who may not carry on with it: executors skip a locked row. */
extern void instance_hand_back(const Instance *instance);

/* Have an executor look at its mail and locks. */
extern void instance_remind(const Instance *instance, TimestampTz due);

/*
 * Write a new or locked instance, and see that it is queued for its next move,
 * but not before "not_before".  It must be read again before it is written again.
 */
extern void instance_write(Instance *instance, TimestampTz now, TimestampTz not_before);

extern SagaMove instance_next_move(const Instance *instance, TimestampTz now);
extern bool instance_runs_routine(const Instance *instance, const SagaMove *move);

/* Whose executors make a move. */
extern const char *instance_role(const Instance *instance, const SagaMove *move);

/* The step that it is at or stuck on, or SAGA_NO_STEP. */
extern int instance_step(const Instance *instance, TimestampTz now);
extern const char *instance_status_name(SagaStatus status);
extern char *instance_id_text(const pg_uuid_t *id);

#endif
