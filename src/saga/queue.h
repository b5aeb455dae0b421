/*
 * queue.h
 *		Which instances a role's executors should look at, and when.
 */
#ifndef OUTBOX_SAGA_QUEUE_H
#define OUTBOX_SAGA_QUEUE_H

#include "nodes/pg_list.h"

#include "common/id.h"

/* A role's entries are ordered by the other fields. */
typedef struct QueueEntry
{
	const char *role;
	TimestampTz due;
	pg_uuid_t instance;
	int64 reminder; /* 0 for the instance's own entry */
} QueueEntry;

/* Also wakes the role's executors when the transaction ends. */
extern void queue_add(const QueueEntry *entry);
extern void queue_remove(const QueueEntry *entry);

/* Have the role's executors look at the instance's mail and locks. */
extern void queue_remind(const char *role, const pg_uuid_t *instance, TimestampTz due);

/* Remove a reminder, unless somebody else has it. */
extern bool queue_take(const QueueEntry *reminder);

/* Copy up to "room" of the role's entries that come after "mark", and are due by the horizon. */
extern int queue_read(const QueueEntry *mark, TimestampTz horizon, QueueEntry *entries, int room);

/* The first entry of each role that has any. */
extern List *queue_heads(void);

#endif
