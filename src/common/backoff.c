/*
 * backoff.c
 *		Retry schedules, and the arithmetic of waiting.
 */
#include "postgres.h"

#include <math.h>

#include "common/pg_prng.h"
#include "executor/executor.h"
#include "utils/timestamp.h"

#include "common/backoff.h"

#define LONGEST_DURATION (1000.0 * DAYS_PER_YEAR * USECS_PER_DAY)

int64
backoff_duration(const Interval *interval)
{
	double days = (double) interval->month * DAYS_PER_MONTH + interval->day;
	double total = days * USECS_PER_DAY + (double) interval->time;

	return (int64) Max(-LONGEST_DURATION, Min(total, LONGEST_DURATION));
}

/* The type is a plain composite, so a value need not have come from outbox.backoff(). */
static int64
field_at_least(HeapTupleHeader backoff, const char *name, int64 least)
{
	bool isnull;
	Datum value = GetAttributeByName(backoff, name, &isnull);
	int64 duration = isnull ? 0 : backoff_duration(DatumGetIntervalP(value));

	return Max(duration, least);
}

Backoff
backoff_from_datum(Datum value)
{
	HeapTupleHeader backoff = DatumGetHeapTupleHeader(value);

	return (Backoff){
		.first = field_at_least(backoff, "first", MILLISECONDS(1)),
		.max = field_at_least(backoff, "max", MILLISECONDS(1)),
		.give_up_after = field_at_least(backoff, "give_up_after", 0),
	};
}

/* Doubles each time.  Jitter takes off up to a fifth, so that "max" is a true bound. */
int64
backoff_delay(const Backoff *backoff, int64 failures, double dice)
{
	double doubled = ldexp((double) backoff->first, (int) Min(Max(failures, 1) - 1, 64));

	return (int64) (Min(doubled, (double) backoff->max) * (1.0 - dice / 5));
}

double
backoff_dice(void)
{
	return pg_prng_double(&pg_global_prng_state);
}
