/*
 * breaker.h
 *		The circuit breaker, which tells an outage from poison messages.
 */
#ifndef OUTBOX_SAGA_BREAKER_H
#define OUTBOX_SAGA_BREAKER_H

#include "common/backoff.h"
#include "destination/destination.h"

/* So many doubtful failures in a row suggest an outage. */
#define BREAKER_DOUBTS 3

typedef enum BreakerState
{
	BREAKER_CLOSED,
	BREAKER_IN_DOUBT, /* open, though the fault may be the messages' own */
	BREAKER_DOWN,	  /* open */
} BreakerState;

/* What is known against a message from its earlier attempts. */
typedef struct Suspect
{
	int64 strand;
	TimestampTz tried_at; /* when the last one began, or DT_NOEND */
	bool blamed;		  /* for any of them */
} Suspect;

typedef struct Breaker
{
	BreakerState state;

	/* private */
	int doubts;	  /* excused failures since the receiver last showed that it is up */
	int patience; /* so many more of them are borne, after runs that were only poison */
	int probes;	  /* since it opened */
	int64 suspects[BREAKER_DOUBTS]; /* the first strands to fail since then */
	int nsuspects;
	bool newcomer;
	bool newest_is_next;
	TimestampTz last_delivery;
	TimestampTz next_probe;
	TimestampTz next_newcomer;
	TimestampTz not_before; /* as the receiver has asked */
} Breaker;

/* When the next shipment may leave. */
extern TimestampTz breaker_next_turn(const Breaker *breaker);

/*
 * Note that a shipment leaves, and return where in the queue of "nuntried"
 * strands to take it from: 0 is the oldest, 1 the newest.
 */
extern double breaker_take_turn(Breaker *breaker, const Backoff *retry, int nuntried,
								TimestampTz now);

/* A strand that has never been tried has joined the queue. */
static inline void
breaker_note_newcomer(Breaker *breaker)
{
	breaker->newcomer = true;
}

/* Note an answer, and return whether its failure is excused as an outage. */
extern bool breaker_note_answer(Breaker *breaker, const Backoff *retry, const Answer *answer,
								const Suspect *suspect, TimestampTz now);

#endif
