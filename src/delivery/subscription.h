/*
 * subscription.h
 *		A subscription's definition, and its lock.
 */
#ifndef OUTBOX_SAGA_SUBSCRIPTION_H
#define OUTBOX_SAGA_SUBSCRIPTION_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "common/backoff.h"
#include "log/message.h"
#include "log/topics.h"

/* Who moves the messages. */
typedef enum SubscriptionMode
{
	SUBSCRIPTION_PUSH,	  /* the relay */
	SUBSCRIPTION_PULL,	  /* the consumers' sessions */
	SUBSCRIPTION_HANDLER, /* executors */
} SubscriptionMode;

/* The part that a holder of an older copy can check cheaply. */
typedef struct SubscriptionState
{
	bool paused;
	int64 revision;
	int64 replays;
} SubscriptionState;

/* Which messages are wanted. */
typedef struct SubscriptionFilter
{
	Topics *topics;
	Slice match;
	bool forward;
} SubscriptionFilter;

typedef struct Subscription
{
	int32 id;
	char *name;
	char *address; /* if set, it gets the messages that are addressed so, and no others */
	SubscriptionFilter filter;
	List *former; /* the filters for earlier positions */
	SubscriptionMode mode;
	char *kind;
	Jsonb *options;
	Backoff retry;
	SubscriptionState state;
} Subscription;

/* These read what is committed now, into the current memory context. */
extern Subscription *subscription_get(int32 id); /* NULL if it is gone */
extern Subscription *subscription_named(Datum name);
extern bool subscription_is_address(const char *name); /* its own */
extern List *subscription_list(void);
extern bool subscription_get_state(int32 id, SubscriptionState *state);

/* Changes whenever any subscription does. */
extern uint64 subscription_version(void);

extern bool subscription_wants(const Subscription *subscription, const Message *message);

/* False if it wants no message with this one's topic or, if this one is addressed, its address. */
extern bool subscription_may_want(const Subscription *subscription, const Message *message);

/* Non-negative for a key; a message that has none, or is addressed, is a strand of its own. */
extern int64 subscription_strand(const Message *message);

/*
 * Locks, held to the end of the transaction.  Part 0 is the subscription as a
 * whole; claim.c numbers its lanes from 1.  False if it would have to wait.
 */
#define SUBSCRIPTION_WHOLE 0
extern bool subscription_lock(int32 id, int part, bool exclusive, bool wait);

/* Undo one shared lock on the whole, under which nothing was written. */
extern void subscription_unlock(int32 id);

#endif
