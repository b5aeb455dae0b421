/*
 * breaker.h
 *		The circuit breaker, which tells an outage from poison messages.
 */
#ifndef OUTBOX_SAGA_BREAKER_H
#define OUTBOX_SAGA_BREAKER_H

#include "common/backoff.h"
#include "destination/destination.h"

typedef enum BreakerState
{
	BREAKER_CLOSED,
	BREAKER_IN_DOUBT, /* open, though the fault may be the messages' own */
	BREAKER_DOWN,	  /* open */
} BreakerState;

typedef struct Breaker
{
	BreakerState state;
	int doubts;	 /* doubtful failures since the last answer that cleared the receiver */
	int probes;	 /* since it opened */
	int careful; /* for so many more shipments, poison may fill the front of the queue */
	bool newcomer;
	TimestampTz last_delivery;
	TimestampTz next_probe;
	TimestampTz next_newcomer;
	TimestampTz not_before; /* as the receiver has asked */
} Breaker;

/* When the next shipment may leave. */
extern TimestampTz breaker_next_turn(const Breaker *breaker);

/*
 * Note that a shipment leaves, and return where in the queue of untried strands
 * to take it from: 0 is the oldest, 1 the newest.
 */
extern double breaker_take_turn(Breaker *breaker, const Backoff *retry, TimestampTz now);

/* A strand that has never been tried has joined the queue. */
static inline void
breaker_note_newcomer(Breaker *breaker)
{
	breaker->newcomer = true;
}

/*
 * Note an answer, and return whether its failure is excused as an outage.
 * "failing_since" is when the message's first failed attempt before this one
 * began, or DT_NOEND.
 */
extern bool breaker_note_answer(Breaker *breaker, const Backoff *retry, const Answer *answer,
								TimestampTz failing_since, TimestampTz now);

#endif
