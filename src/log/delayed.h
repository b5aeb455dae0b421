/*
 * delayed.h
 *		Messages that enter the log when they fall due.
 */
#ifndef OUTBOX_SAGA_DELAYED_H
#define OUTBOX_SAGA_DELAYED_H

#include "log/message.h"

extern void delayed_add(const Message *message, TimestampTz due);

/* Hand this transaction's delayed messages to "consume", a line at a time. */
extern void delayed_read_own(void (*consume)(Slice lines, void *arg), void *arg);

/*
 * For the relay: publish some of the messages that are due, and return when the
 * next one is.  "rewind" is as in WorkerNews.
 */
extern TimestampTz delayed_release(TimestampTz now, TimestampTz rewind);

#endif
