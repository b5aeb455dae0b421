/*
 * buffer.h
 *		The messages of the current transaction, until it commits.
 */
#ifndef OUTBOX_SAGA_BUFFER_H
#define OUTBOX_SAGA_BUFFER_H

#include "log/message.h"

extern void buffer_init(void);

/* The message enters the log if, and when, the transaction commits. */
extern void buffer_append(const Message *message);

/* Refuse further messages, and return how many there are. */
extern int64 buffer_seal(void);

/* Hand the messages to "consume" in order, as runs of whole lines. */
extern void buffer_read(void (*consume)(Slice lines, void *arg), void *arg);

#endif
