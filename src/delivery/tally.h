/*
 * tally.h
 *		Counting each subscription's deliveries, and how long they took.
 */
#ifndef OUTBOX_SAGA_TALLY_H
#define OUTBOX_SAGA_TALLY_H

#include "log/message.h"

#define TALLY_BUCKETS 18

typedef struct Tally
{
	int64 delivered[TALLY_BUCKETS]; /* by latency */
	double seconds;					/* the sum of those latencies */
	int64 failed;
	int64 unavailable;
} Tally;

/* The longest latency of each bucket but the last, in microseconds. */
extern const int64 tally_bounds[TALLY_BUCKETS - 1];

/* Touches nothing but its argument. */
extern void tally_delivery(Tally *tally, const Message *message, TimestampTz now);

extern void tally_init(void);

/*
 * These two take effect if the current (sub)transaction commits.  The caller
 * holds the subscription's lock, so nothing is added to a forgotten one.
 */
extern void tally_add(int32 subscription, const Tally *tally);
extern void tally_forget(int32 subscription);

/* The totals since the server started.  False if they cannot be kept. */
extern bool tally_read(int32 subscription, Tally *tally);

#endif
