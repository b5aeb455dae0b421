/*
 * broker_line.h
 *		A driver's thread, as the relay sees it.
 */
#ifndef OUTBOX_SAGA_BROKER_LINE_H
#define OUTBOX_SAGA_BROKER_LINE_H

#include "destination/driver.h"
#include "destination/sockets.h"

typedef struct Line Line;

/* The settings are copied.  "ready" is called when there is something to collect.  May raise. */
extern Line *broker_line_open(const Driver *driver, const Setting *settings, int timeout_ms,
							  SocketReady ready, void *arg);

/* Frees the line and its records, as soon as the thread is done with them.  Does not wait. */
extern void broker_line_hang_up(Line *line);

/* The line owns the record from now on.  The driver gets it with the next flush. */
extern void broker_line_post(Line *line, Record *record);
extern void broker_line_flush(Line *line);

/* The records that have come back, in that order.  Release each one. */
extern Record *broker_line_collect(Line *line, bool *has_ended);
extern void broker_line_release(Record *record);

/* The driver's last complaint, which may hold a secret, or "". */
extern char *broker_line_complaint(Line *line);

#endif
