/*
 * queue.h
 *		Which instances a role's executors should look at, and when.
 */
#ifndef OUTBOX_SAGA_QUEUE_H
#define OUTBOX_SAGA_QUEUE_H

#include "nodes/pg_list.h"

#include "common/id.h"

/* A role's entries are ordered by time, then by instance. */
typedef struct QueueEntry
{
	const char *role;
	TimestampTz due;
	pg_uuid_t instance;
} QueueEntry;

/* Also wakes the role's executors when the transaction ends. */
extern void queue_add(const QueueEntry *entry);
extern void queue_remove(const QueueEntry *entry);

/* Copy up to "room" of the role's entries that come after "mark", due or not. */
extern int queue_read(const QueueEntry *mark, QueueEntry *entries, int room);

/* The first entry of each role that has any. */
extern List *queue_heads(void);

#endif
