/*
 * write.h
 *		Moving a transaction's messages into the log as it commits.
 */
#ifndef OUTBOX_SAGA_WRITE_H
#define OUTBOX_SAGA_WRITE_H

extern void write_init(void);

#endif
