/*
 * ledger.h
 *		What a subscription is still owed: the rules of order, retry and giving up.
 *
 * A ledger is a copy, in memory, of the stored state.  Changes reach the tables
 * in part at once and in part with ledger_save(), so whoever changes a ledger
 * must hold the locks (see README), and must save it in the same transaction.
 */
#ifndef OUTBOX_SAGA_LEDGER_H
#define OUTBOX_SAGA_LEDGER_H

#include "lib/pairingheap.h"
#include "utils/hsearch.h"

#include "delivery/aside.h"
#include "delivery/positions.h"
#include "delivery/subscription.h"
#include "log/scan.h"

typedef struct Hold
{
	HoldRow row;

	/* private */
	pairingheap_node node;
	bool queued;   /* in the heap of due times */
	bool headless; /* row.seq is gone, and its successor not looked up yet */
} Hold;

typedef struct Ledger
{
	const Subscription *subscription;
	Positions progress;
	bool wrote_aside; /* since it was last saved */
	bool has_saved;	  /* anything, ever */

	/* private */
	MemoryContext context;
	HTAB *holds;
	pairingheap *queue;
	List *headless;
	int64 saved_cursor;
	bool unsaved;
} Ledger;

/* A failed attempt at one message. */
typedef struct Failure
{
	const char *error;
	TimestampTz began;
	int64 retry_after;
	bool excused; /* it may be an outage, so the message's time does not run */
} Failure;

/* Load what is committed now, into the current memory context. */
extern Ledger *ledger_load(const Subscription *subscription);
extern void ledger_save(Ledger *ledger);

/* The same by id, for a command that has taken the subscription. */
extern Ledger *ledger_load_taken(int32 id);

/* Or with one hold and no progress, for a command on a message of that strand aside. */
extern Ledger *ledger_load_strand(int32 id, int64 strand);

/* Only to read: for a query that shows it beside rows of the ledger's tables. */
extern Ledger *ledger_load_as_of(const Subscription *subscription, Snapshot snapshot);

/* Does the log still owe the subscription this message? */
extern bool ledger_is_owed(const Ledger *ledger, const Message *message);

/* A scan of the log from the cursor on. */
extern LogScan *ledger_scan(const Ledger *ledger);

/* The next message that is owed.  *gap starts the positions before it that are not. */
extern bool ledger_next_owed(const Ledger *ledger, LogScan *scan, Message *message, int64 *gap);

extern Hold *ledger_find_hold(const Ledger *ledger, int64 strand);

/* How many messages aside could be withdrawn, and the holds of those that are. */
extern int64 ledger_count_addressed(const Ledger *ledger);
extern List *ledger_withdrawn(const Ledger *ledger);

/* The lowest position of a message aside, or PG_INT64_MAX. */
extern int64 ledger_lowest_held(const Ledger *ledger);

/* So many strands are held that no new message should be tried. */
extern bool ledger_is_overwhelmed(const Ledger *ledger);

/* When the next hold is due.  Taking it leaves it out of the queue until it changes. */
extern TimestampTz ledger_next_due(const Ledger *ledger);
extern Hold *ledger_take_due(Ledger *ledger, TimestampTz now);

/* Put a hold back in the queue, in memory only. */
extern void ledger_postpone(Ledger *ledger, const Hold *hold, TimestampTz until);

/* The log owes nothing more at these positions. */
extern void ledger_pass(Ledger *ledger, int64 first, int64 last);
extern void ledger_pass_all(Ledger *ledger, const PositionRange *ascending, int count);

/* Move a message from the log to the end of its strand aside; a new hold is due at once. */
extern void ledger_set_aside(Ledger *ledger, int64 strand, const Message *message);

/* Make this message, which is aside, the first of its strand: untried, and due at once. */
extern void ledger_start_afresh(Ledger *ledger, int64 strand, int64 seq);

/* These two are about a message that is aside. */
extern void ledger_settle_aside(Ledger *ledger, int64 strand, int64 seq);
extern void ledger_fail(Ledger *ledger, int64 strand, int64 seq, const Failure *failure);

#endif
