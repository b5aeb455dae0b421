/*
 * watch.h
 *		The relay wakes the executors of those handlers that want a new message.
 */
#ifndef OUTBOX_SAGA_WATCH_H
#define OUTBOX_SAGA_WATCH_H

/* The caller surveys the executors' work, which covers the log up to "position". */
extern void watch_reconfigure(int64 position, bool halted);
extern void watch_log(int64 durable);

#endif
