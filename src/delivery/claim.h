/*
 * claim.h
 *		Taking and settling messages in a transaction, beside other consumers.
 */
#ifndef OUTBOX_SAGA_CLAIM_H
#define OUTBOX_SAGA_CLAIM_H

#include "delivery/ledger.h"

#define CLAIM_MAX_MESSAGES 10000

/* An unsettled message, and where it is. */
typedef struct Owed
{
	Message message;
	int64 strand;
	bool is_aside;
	bool has_failed; /* before this attempt */
	int64 gap;		 /* the log owes nothing from here up to the message */
} Owed;

/* Names a message.  Ids need not be unique. */
typedef struct Ticket
{
	pg_uuid_t id;
	int64 seq; /* or 0, for any message with the id */
} Ticket;

typedef struct Claim
{
	Ledger *ledger;	   /* save it when done */
	List *owed;		   /* of Owed, by position */
	TimestampTz again; /* when there may be more without a new commit; perhaps past */
} Claim;

/*
 * Lock and return the next messages up to position "limit", without waiting.
 * The caller holds the subscription's lock, and has read it since.  Of several
 * "consumers", it gets no more than its share of the strands.
 */
extern Claim claim_next(const Subscription *subscription, int max, int64 limit, int consumers);

/* Lock and return, waiting if need be, those of these messages that are unsettled. */
extern Claim claim_by_ticket(const Subscription *subscription, const Ticket *tickets, int count);

/* Orders tickets, for qsort() and bsearch(). */
extern int claim_compare_ids(const void *left, const void *right);

extern void claim_settle(Claim *claim, Owed *owed);
extern void claim_fail(Claim *claim, Owed *owed, const Failure *failure);

#endif
