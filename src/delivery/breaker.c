/*
 * breaker.c
 *		The circuit breaker, which tells an outage from poison messages.
 *
 * With no connection, or a Retry-After, the receiver is down, and is probed by
 * the subscription's backoff.  But a 502, a reset or a timeout is just as likely
 * to come from a message that crashes the receiver.  A few of those in a row
 * open the breaker too, only then it looks for a witness: some other key that
 * gets through.  It tries a few at once from all over the queue, the newest
 * first, and goes on giving new arrivals a chance.
 */
#include "postgres.h"

#include "delivery/breaker.h"

#define PROBES_AT_ONCE 3
#define MAX_PATIENCE 1000

/* While some key might yet be a witness, the delay between probes doubles only so often. */
#define SEARCH_DOUBLINGS 3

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
breaker_take_turn(Breaker *breaker, const Backoff *retry, int nuntried, TimestampTz now)
{
	bool in_doubt = breaker->state == BREAKER_IN_DOUBT;
	bool for_newcomer = now < breaker->next_probe;
	int failures;
	TimestampTz next;

	/* After a run of poison, more of it may fill the front of the queue. */
	if (breaker->state == BREAKER_CLOSED)
		return breaker->newest_is_next = breaker->patience > 0 && !breaker->newest_is_next;

	breaker->newcomer = false;
	breaker->probes += !for_newcomer;
	failures = breaker->probes + 1 - (in_doubt ? PROBES_AT_ONCE : 0);
	if (in_doubt && nuntried > 1)
		failures = Min(failures, SEARCH_DOUBLINGS + 1);
	next = failures > 0 ? now + backoff_delay(retry, failures, backoff_dice()) : now;

	if (for_newcomer)
	{
		breaker->next_newcomer = now + retry->first;
		breaker->next_probe = Min(breaker->next_probe, next);
		return 1;
	}
	breaker->next_probe = next;
	return in_doubt ? spread(breaker->probes - 1) : 0;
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

/* Where most messages are poison, the next run of it must not open the breaker again. */
static void
close_breaker(Breaker *breaker)
{
	breaker->patience += breaker->doubts > 0 ? 2 * breaker->doubts : -1;
	breaker->patience = Max(0, Min(breaker->patience, MAX_PATIENCE));
	breaker->state = BREAKER_CLOSED;
	breaker->doubts = breaker->nsuspects = 0;
}

static void
note_suspect(Breaker *breaker, int64 strand)
{
	for (int i = 0; i < breaker->nsuspects; i++)
		if (breaker->suspects[i] == strand)
			return;
	if (breaker->nsuspects < BREAKER_DOUBTS)
		breaker->suspects[breaker->nsuspects++] = strand;
}

/*
 * A message is to blame if another was delivered between its last two attempts.
 * It then stays so while it fails nearly alone.  But where several keys fail,
 * one delivery long ago may have been a gap in an outage.
 */
static bool
is_to_blame(const Breaker *breaker, const Suspect *suspect)
{
	return breaker->state == BREAKER_CLOSED &&
		   (breaker->last_delivery >= suspect->tried_at ||
			(suspect->blamed && breaker->nsuspects < BREAKER_DOUBTS));
}

bool
breaker_note_answer(Breaker *breaker, const Backoff *retry, const Answer *answer,
					const Suspect *suspect, TimestampTz now)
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
			note_suspect(breaker, suspect->strand);
			if (is_to_blame(breaker, suspect))
				return false;
			if (++breaker->doubts >= BREAKER_DOUBTS + breaker->patience ||
				breaker->state != BREAKER_CLOSED)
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
