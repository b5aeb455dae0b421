/*
 * order.h
 *		Publishing a row's events in the order of its changes.
 */
#ifndef OUTBOX_SAGA_ORDER_H
#define OUTBOX_SAGA_ORDER_H

#include "access/htup.h"
#include "utils/rel.h"

#include "log/message.h"

/* From one version of a row to another.  Either or both may be NULL. */
typedef struct Change
{
	Oid table; /* the captured one, of which "rel" may be a partition */
	Relation rel;
	HeapTuple old;
	HeapTuple new;
	const Slice *vacated;	/* the old version's key, unless a new version keeps it */
	bool may_vacate_unseen; /* a change that is not captured may free the new version's key */
} Change;

extern void order_init(void);
extern void order_publish(const Message *message, const Change *change);

/* How many TRUNCATE statements this session has begun. */
extern uint64 order_count_truncations(void);

#endif
