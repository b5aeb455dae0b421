/*
 * breaker.c
 *		The circuit breaker, which tells an outage from poison messages.
 *
 * With no connection, or a Retry-After, the receiver is down, and is probed by
 * the subscription's backoff.  But a 502, a reset or a timeout is just as likely
 * to come from a message that crashes the receiver.  A few of those in a row
 * open the breaker too, only then it looks for a witness: some other key that
 * gets through.  It tries a few at once from all over the queue, the newest
 * first, and goes on giving new arrivals a chance.  A message that has failed
 * while another was delivered has only itself to blame.
 */
#include "postgres.h"

#include "delivery/breaker.h"

#define DOUBTS_TO_OPEN 3
#define PROBES_AT_ONCE 3
#define CAREFUL_SHIPMENTS 1000

TimestampTz
breaker_next_turn(const Breaker *breaker)
{
	TimestampTz turn = breaker->state == BREAKER_CLOSED ? DT_NOBEGIN : breaker->next_probe;

	if (breaker->state == BREAKER_IN_DOUBT && breaker->newcomer)
		turn = Min(turn, breaker->next_newcomer);
	return Max(turn, breaker->not_before);
}

/* 1, 1/2, 3/4, 1/4, 7/8, ...: each falls in the largest stretch that is left. */
static double
spread(int n)
{
	double place = 1;

	for (double step = 0.5; n > 0; n /= 2, step /= 2)
		place -= n % 2 * step;
	return place;
}

double
breaker_take_turn(Breaker *breaker, const Backoff *retry, TimestampTz now)
{
	bool for_newcomer = now < breaker->next_probe;
	int free_probes = breaker->state == BREAKER_IN_DOUBT ? PROBES_AT_ONCE : 0;

	if (breaker->state == BREAKER_CLOSED)
		return breaker->careful > 0 ? breaker->careful-- % 2 == 0 : 0;

	breaker->newcomer = false;
	if (for_newcomer)
	{
		breaker->next_newcomer = now + retry->first;
		return 1;
	}
	if (++breaker->probes >= free_probes)
		breaker->next_probe =
			now + backoff_delay(retry, breaker->probes - free_probes + 1, backoff_dice());
	return breaker->state == BREAKER_IN_DOUBT ? spread(breaker->probes - 1) : 0;
}

static void
open_breaker(Breaker *breaker, BreakerState state, TimestampTz first_probe)
{
	if (breaker->state == BREAKER_CLOSED)
	{
		breaker->probes = 0;
		breaker->next_probe = breaker->next_newcomer = first_probe;
	}
	breaker->state = state;
}

static void
close_breaker(Breaker *breaker)
{
	if (breaker->state == BREAKER_IN_DOUBT)
		breaker->careful = CAREFUL_SHIPMENTS;
	breaker->state = BREAKER_CLOSED;
	breaker->doubts = 0;
}

bool
breaker_note_answer(Breaker *breaker, const Backoff *retry, const Answer *answer,
					TimestampTz failing_since, TimestampTz now)
{
	switch (answer->outcome)
	{
		case OUTCOME_DELIVERED:
			breaker->last_delivery = now;
			close_breaker(breaker);
			return false;

		case OUTCOME_FAILED:
			close_breaker(breaker);
			return false;

		case OUTCOME_DOUBTFUL:
			if (breaker->state == BREAKER_CLOSED && breaker->last_delivery >= failing_since)
				return false;
			if (breaker->state != BREAKER_CLOSED || ++breaker->doubts >= DOUBTS_TO_OPEN)
				open_breaker(breaker, BREAKER_IN_DOUBT, now);
			return true;

		case OUTCOME_UNAVAILABLE:
		case OUTCOME_GONE:
			open_breaker(breaker, BREAKER_DOWN, now + backoff_delay(retry, 1, backoff_dice()));
			if (answer->retry_after > 0)
				breaker->not_before = Max(breaker->not_before, now + answer->retry_after);
			return true;
	}
	pg_unreachable();
}
