/*
 * frontier.h
 *		How far the log is whole and durable.  For the relay alone.
 */
#ifndef OUTBOX_SAGA_FRONTIER_H
#define OUTBOX_SAGA_FRONTIER_H

#include "datatype/timestamp.h"

/*
 * Return the position up to which messages may be sent, and void the holes that
 * will never fill.  Never waits for another process.  Sets *again to when it
 * wants the next call even if nobody commits, or to DT_NOEND.
 */
extern int64 frontier_advance(TimestampTz now, TimestampTz *again);

#endif
