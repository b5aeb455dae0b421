/*
 * order.h
 *		Publishing a row's events in the order of its changes.
 */
#ifndef OUTBOX_SAGA_ORDER_H
#define OUTBOX_SAGA_ORDER_H

#include "access/htup.h"
#include "utils/rel.h"

#include "log/message.h"

extern void order_init(void);

/* Publish a change from one version of a row to another.  Either or both may be NULL. */
extern void order_publish(const Message *message, Relation rel, HeapTuple old, HeapTuple new,
						  bool changes_key);

/* How many TRUNCATE statements this session has begun. */
extern uint64 order_count_truncations(void);

#endif
