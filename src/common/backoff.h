/*
 * backoff.h
 *		Retry schedules, and the arithmetic of waiting.
 */
#ifndef OUTBOX_SAGA_BACKOFF_H
#define OUTBOX_SAGA_BACKOFF_H

#include "datatype/timestamp.h"

/* Durations are microseconds throughout the C code. */
#define MILLISECONDS(n) ((int64) (n) * 1000)
#define SECONDS(n) ((int64) (n) * USECS_PER_SEC)

typedef struct Backoff
{
	int64 first;
	int64 max;
	int64 give_up_after;
} Backoff;

/* From a value of the SQL type outbox.backoff. */
extern Backoff backoff_from_datum(Datum value);

/* The delay after this many failures in a row; "dice", in [0, 1), sets the jitter. */
extern int64 backoff_delay(const Backoff *backoff, int64 failures, double dice);
extern double backoff_dice(void);

/* Capped at a thousand years either way, so adding it to a timestamp cannot overflow. */
extern int64 backoff_duration(const Interval *interval);

#endif
