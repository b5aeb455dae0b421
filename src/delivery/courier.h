/*
 * courier.h
 *		The relay's work for one subscription.
 */
#ifndef OUTBOX_SAGA_COURIER_H
#define OUTBOX_SAGA_COURIER_H

#include "delivery/allowance.h"

typedef struct Courier
{
	Subscription *subscription;
	Window *window;
	Destination *destination;
	int64 position;			/* the log has been read for it up to here */
	bool is_reading;		/* the scan that is under way is for it too */
	bool stopping;			/* start no further flight */
	TimestampTz next_rated; /* when the rate limit lets one leave */

	/* private */
	MemoryContext context;
	Ledger *ledger;
	SubscriptionState latest;
	TimestampTz stale_since;	  /* when it saw a newer revision than its own, or 0 */
	bool checked;				  /* has looked at the subscription's row in this transaction */
	bool locked;				  /* and holds its lock */
	TimestampTz locked_out_since; /* by a command, or 0 */
	TimestampTz lock_again_at;
	bool needs_lock; /* for the next message, which has to go aside */
	TimestampTz saved_at;
	int64 saved_position;
	TimestampTz swept_at;
	Size refused_bytes; /* of the next message, for which there was no room */
	bool reported_outage;
} Courier;

/* These need a transaction.  NULL if the subscription is gone. */
extern Courier *courier_create(int32 id);
extern void courier_destroy(Courier *courier);

/* The subscription's row, as it is now. */
extern void courier_note_state(Courier *courier, SubscriptionState state, TimestampTz now);

/* It is not paused, stale or stopping. */
extern bool courier_is_working(const Courier *courier);

/*
 * Take the window's news to the ledger, and load retries.  Returns the courier,
 * or one that starts over in its place, or NULL if the relay is no longer needed.
 */
extern Courier *courier_keep_books(Courier *courier, Allowance *allowance, TimestampTz now);
extern TimestampTz courier_books_due(const Courier *courier, const Allowance *allowance,
									 int64 save_interval, TimestampTz now);

/* When there is something to send, were a new relay to take over. */
extern TimestampTz courier_work_due(const Courier *courier, int64 durable, TimestampTz now);

/*
 * Offer it the messages that it may want, in order, until it refuses one.  It is
 * hungry if it takes offers, and has room for enough of them to be worth a scan.
 */
extern bool courier_takes_offers(const Courier *courier);
extern bool courier_is_hungry(const Courier *courier, const Allowance *allowance, TimestampTz now);
extern bool courier_offer(Courier *courier, const Message *message, Allowance *allowance,
						  TimestampTz now);

/* Before the transaction commits: save the ledger if messages were set aside. */
extern void courier_finish_books(Courier *courier, TimestampTz now);

#endif
