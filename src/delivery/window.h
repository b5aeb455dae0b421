/*
 * window.h
 *		The messages that the relay has in hand for a subscription.  No I/O.
 */
#ifndef OUTBOX_SAGA_WINDOW_H
#define OUTBOX_SAGA_WINDOW_H

#include "lib/ilist.h"
#include "utils/hsearch.h"

#include "delivery/breaker.h"
#include "delivery/ledger.h"
#include "delivery/tally.h"

typedef struct Entry
{
	struct Entry *next; /* in its strand */
	struct Strand *strand;
	dlist_node node; /* in Window.from_log, if it is from there */
	int batch_limit; /* halved each time that its batch fails */
	Size size;
	Message message;
} Entry;

/* Each strand is in a queue, in flight or failed.  Its entries stay until they are delivered. */
typedef struct Strand
{
	int64 id;
	Entry *first;
	Entry *last;
	dlist_node node;
	bool is_aside;	 /* its entries come from outbox.aside, not from the log */
	Suspect suspect; /* its first entry */
	Failure failure; /* while it is in Window.failed */
} Strand;

typedef struct Flight
{
	Shipment shipment;
	struct Window *window;
	dlist_node node;
	TimestampTz began;
	Entry *entries[FLEXIBLE_ARRAY_MEMBER]; /* those of one strand stand together */
} Flight;

/* A message from aside that has been delivered. */
typedef struct Cleared
{
	int64 strand;
	int64 seq;
} Cleared;

typedef struct Window
{
	const Destination *destination;
	const Subscription *subscription;
	Breaker breaker;

	int count;
	Size bytes;
	int nflights;
	int naside;			 /* strands */
	dlist_head from_log; /* entries, by position */
	dlist_head flights;	 /* oldest first */

	/* News, which the courier takes to the ledger. */
	int64 highest_settled; /* of the messages from the log */
	bool delivered;
	List *cleared;
	dlist_head failed; /* strands; none of their messages leaves until that is done */
	char *outage;	   /* why the breaker is open */
	bool outage_is_news;
	bool gone;
	Tally tally;
	bool has_tally;

	/* private */
	MemoryContext context;
	HTAB *strands;
	dlist_head untried;
	dlist_head retries;
	int nuntried;
	bool retry_is_next;
	bool has_landed; /* any flight */
} Window;

/* Allocates in the current memory context; to free the window, reset that. */
extern Window *window_create(const Destination *destination, const Subscription *subscription);

extern bool window_has_strand(const Window *window, int64 strand);
extern Size window_entry_size(const Message *message);

/* Copy in a message from the log or, given its hold, from aside. */
extern void window_add(Window *window, int64 strand, const Message *message, const HoldRow *hold);

/* When a flight can leave, as things stand.  Without "untried", only retries count. */
extern TimestampTz window_next_flight(Window *window, bool untried);
extern Flight *window_take_flight(Window *window, bool untried, TimestampTz now);

/* These free the flight.  One that is dropped was never sent, yet its messages are settled. */
extern void window_land(Flight *flight, const Answer *answer, TimestampTz now);
extern void window_drop(Flight *flight);

/* The oldest flight behind which messages from the log wait, and their strand; or NULL. */
extern Flight *window_find_clog(Window *window, Strand **strand);

/* The strand's entries are aside now.  It has failed, or keeps those that are in "flight". */
extern void window_moved_aside(Window *window, Strand *strand, const Flight *flight);

/* The positions up to "offered" that the window is done with, ascending.  Returns their count. */
extern int window_settled(Window *window, int64 offered, PositionRange **ranges);

#endif
