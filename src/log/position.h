/*
 * position.h
 *		Drawing positions in the log, and finding who may still hold some.
 */
#ifndef OUTBOX_SAGA_POSITION_H
#define OUTBOX_SAGA_POSITION_H

#include "storage/lock.h"

/* Take the commit lock, and return the first of "count" consecutive positions. */
extern int64 position_draw(int64 count);

/* No position above this one has been drawn. */
extern int64 position_last_drawn(void);

/* The other transactions that hold the commit lock now. */
extern VirtualTransactionId *position_holders(int *count);

#endif
