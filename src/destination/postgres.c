/*
 * postgres.c
 *		The destination that is another database.
 *
 * Each shipment under way has a link of its own: a connection (postgres_dial.c)
 * that runs one call (postgres_call.c) at a time.  This file keeps the links.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/error.h"
#include "destination/declarer.h"
#include "destination/postgres_call.h"
#include "destination/postgres_dial.h"
#include "destination/sockets.h"

#define MAX_CONCURRENCY 100

/* Less than the five seconds for which DROP DATABASE waits for other sessions to leave. */
#define IDLE_LIFETIME SECONDS(2)

/* A link that is used again after so long has its secrets' files compared. */
#define SECRETS_LIFETIME SECONDS(1)

/* The far end's own timeout makes the better error, and spares the connection. */
#define GRACE MILLISECONDS(250)

typedef struct Postgres
{
	Destination base;
	MemoryContext context;
	JsonbContainer *options;
	int64 timeout;
	dlist_head idle; /* the last used first, so that spare links expire */
} Postgres;

typedef enum LinkState
{
	LINK_DIALLING,
	LINK_CALLING,
	LINK_IDLE,
} LinkState;

typedef struct Link
{
	Dial dial; /* whose deadline serves all states */
	LinkState state;
	Postgres *owner;
	MemoryContext context;
	TimestampTz secrets_read_at;
	dlist_node node;
	dlist_node idle_node;

	Shipment *shipment;
	Call call;
	MemoryContext call_context;
} Link;

static dlist_head links = DLIST_STATIC_INIT(links);
static int nlinks;

static void socket_ready(pgsocket socket, int events, void *arg);

static void
close_link(Link *link)
{
	postgres_dial_hang_up(&link->dial);
	PQclear(link->call.result);
	if (link->state == LINK_IDLE)
		dlist_delete(&link->idle_node);
	dlist_delete(&link->node);
	nlinks--;
	MemoryContextDelete(link->context);
}

static void
end_call(Link *link, CallState state)
{
	MemoryContext caller = MemoryContextSwitchTo(link->call_context);
	Answer answer = postgres_call_judge(&link->call, state, link->dial.conninfo);

	MemoryContextSwitchTo(caller);
	link->shipment->finish(link->shipment, &answer);

	/* A new connection may find a new primary.  And idle links are in nobody's allowance. */
	if (state != CALL_ENDED || answer.outcome == OUTCOME_UNAVAILABLE ||
		nlinks > sockets_budget() / 2 ||
		!sockets_watch(link->dial.socket, WL_SOCKET_READABLE, socket_ready, link))
	{
		close_link(link);
		return;
	}
	PQclear(link->call.result);
	link->call.result = NULL;
	MemoryContextDelete(link->call_context);
	link->state = LINK_IDLE;
	link->dial.deadline = GetCurrentTimestamp() + IDLE_LIFETIME;
	dlist_push_head(&link->owner->idle, &link->idle_node);
}

static void
proceed(Link *link, CallState state)
{
	int events = WL_SOCKET_READABLE | (state == CALL_WRITING ? WL_SOCKET_WRITEABLE : 0);

	if (state == CALL_ENDED || state == CALL_LOST)
		end_call(link, state);
	else if (!sockets_watch(link->dial.socket, events, socket_ready, link))
		end_call(link, CALL_LOST);
}

static void
socket_ready(pgsocket socket, int events, void *arg)
{
	Link *link = arg;

	/* What a server says unasked is nearly always goodbye. */
	if (link->state == LINK_IDLE)
		close_link(link);
	else
		proceed(link, postgres_call_advance(&link->call, link->dial.conn));
}

static void
start_call(Link *link)
{
	link->state = LINK_CALLING;
	link->dial.deadline = GetCurrentTimestamp() + link->owner->timeout + GRACE;
	proceed(link, postgres_call_send(&link->call, link->dial.conn, link->owner->timeout));
}

static void
dial_done(Dial *dial, const char *error)
{
	Link *link = (Link *) dial;

	if (error == NULL)
		start_call(link);
	else
	{
		link->shipment->finish(link->shipment,
							   &(Answer){.outcome = OUTCOME_UNAVAILABLE, .error = error});
		close_link(link);
	}
}

static Link *
create_link(Postgres *postgres, TimestampTz now)
{
	/* Under the caller's context at first, which disposes of it after an error. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga link", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Link *link = palloc0(sizeof(Link));

	link->dial.conninfo = postgres_conninfo_create(postgres->options, false);
	link->dial.timeout = Min(link->dial.conninfo->connect_timeout, postgres->timeout);
	link->dial.done = dial_done;
	initStringInfo(&link->dial.errors);
	link->owner = postgres;
	link->context = context;
	link->secrets_read_at = now;
	MemoryContextSwitchTo(caller);

	MemoryContextSetParent(context, postgres->context);
	dlist_push_tail(&links, &link->node);
	nlinks++;
	return link;
}

/* Would a new link be the same?  Raises if a secret can no longer be read. */
static bool
is_current(Link *link, TimestampTz now)
{
	if (now < link->secrets_read_at || now >= link->secrets_read_at + SECRETS_LIFETIME)
	{
		if (secrets_have_changed(&link->dial.conninfo->secrets))
			return false;
		link->secrets_read_at = now;
	}
	return !postgres_dial_is_denied(&link->dial) &&
		   link->dial.conninfo->by_superuser == declarer_is_superuser(link->owner->options);
}

static Link *
find_link(Postgres *postgres)
{
	TimestampTz now = GetCurrentTimestamp();

	while (!dlist_is_empty(&postgres->idle))
	{
		Link *link = dlist_head_element(Link, idle_node, &postgres->idle);

		if (is_current(link, now))
			return link;
		close_link(link);
	}
	return create_link(postgres, now);
}

static void
postgres_send(Destination *destination, Shipment *shipment)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga call", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Call call = postgres_call_prepare(shipment);
	Link *volatile link = NULL;

	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		link = find_link((Postgres *) destination);
	}
	PG_CATCH();
	{
		/* What is wrong with a secret is not the messages' fault. */
		Answer answer = {.outcome = OUTCOME_UNAVAILABLE};

		answer.error = error_catch(caller)->message;
		shipment->finish(shipment, &answer);
	}
	PG_END_TRY();
	if (link == NULL)
		return;

	MemoryContextSetParent(context, link->context);
	link->call_context = context;
	link->call = call;
	link->shipment = shipment;
	shipment->transfer = link;
	if (link->state == LINK_IDLE)
	{
		dlist_delete(&link->idle_node);
		start_call(link);
	}
	else
		postgres_dial_start(&link->dial);
}

static void
postgres_cancel(Destination *destination, Shipment *shipment)
{
	close_link(shipment->transfer);
}

static void
postgres_close(Destination *destination)
{
	Postgres *postgres = (Postgres *) destination;

	while (!dlist_is_empty(&postgres->idle))
		close_link(dlist_head_element(Link, idle_node, &postgres->idle));
}

static TimestampTz
postgres_pump(TimestampTz now)
{
	TimestampTz next = DT_NOEND;
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &links)
	{
		Link *link = dlist_container(Link, node, iter.cur);

		/* One that is past brings us back at once, to see what it has led to. */
		next = Min(next, link->dial.deadline);
		if (link->dial.deadline > now)
			continue;
		if (link->state == LINK_DIALLING)
			postgres_dial_time_out(&link->dial);
		else if (link->state == LINK_CALLING)
			end_call(link, CALL_READING);
		else
			close_link(link);
	}
	return next;
}

/* No file is read yet: it may come after the migration that names it. */
static Destination *
postgres_open(JsonbContainer *options)
{
	Postgres *postgres = palloc0(sizeof(Postgres));

	postgres->context = CurrentMemoryContext;
	postgres->options = options;
	postgres->base.concurrency =
		(int) destination_number(options, "concurrency", 1, MAX_CONCURRENCY);
	postgres->base.batch_size =
		(int) destination_number(options, "batch_size", 1, DESTINATION_MAX_BATCH);
	postgres->timeout = MILLISECONDS(destination_timeout(options));
	dlist_init(&postgres->idle);
	(void) postgres_conninfo_create(options, true);
	return &postgres->base;
}

const DestinationKind postgres_destination = {
	.name = "postgres",
	.uses_sockets = true,
	.open = postgres_open,
	.send = postgres_send,
	.cancel = postgres_cancel,
	.close = postgres_close,
	.pump = postgres_pump,
};
