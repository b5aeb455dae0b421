/*
 * courier.c
 *		The relay's work for one subscription.
 *
 * A delivery from the log needs no transaction: the window forgets the message,
 * and the next save works out the progress from what is left in it.  Anything
 * else waits in the window until the courier has the subscription's lock.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/query.h"
#include "delivery/courier.h"

/* How many messages of a strand aside are loaded at once. */
#define RETRY_RUN 256

/* A large retry for which there is no room looks again after this long. */
#define ROOM_RETRY MILLISECONDS(500)

/* After a change, flights get this long to land before they are cancelled. */
#define GRACE SECONDS(1)

/* A flight this slow must not keep the window full of what waits behind it. */
#define SLOW_FLIGHT SECONDS(1)

/* A command's rollback does not wake us, so we try its lock again, ever more slowly. */
#define MIN_LOCK_RETRY MILLISECONDS(10)
#define MAX_LOCK_RETRY SECONDS(1)

/* Progress past messages that were not wanted matters only to retention. */
#define LAZY_SAVE_INTERVAL SECONDS(5)

/* Withdrawn messages are looked for aside this often, and between times if that is cheap. */
#define SWEEP_INTERVAL SECONDS(1)
#define SWEEP_SPACING MILLISECONDS(1) /* for each message */

Courier *
courier_create(int32 id)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "outbox_saga courier", ALLOCSET_START_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Courier *courier = palloc0(sizeof(Courier));
	Subscription *subscription = subscription_get(id);

	if (subscription == NULL || subscription->mode != SUBSCRIPTION_PUSH)
	{
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
		return NULL;
	}

	/* The ledger after the revision: if a command comes between, we will see that we are stale. */
	courier->context = context;
	courier->subscription = subscription;
	courier->latest = subscription->state;
	courier->ledger = ledger_load(subscription);
	courier->position = courier->saved_position = positions_cursor(&courier->ledger->progress);
	courier->destination = destination_open(subscription->kind, subscription->options);
	courier->window = window_create(courier->destination, subscription);
	MemoryContextSwitchTo(caller);
	return courier;
}

void
courier_destroy(Courier *courier)
{
	Destination *destination = courier->destination;
	dlist_iter iter;

	dlist_foreach (iter, &courier->window->flights)
		destination->kind->cancel(destination, &dlist_container(Flight, node, iter.cur)->shipment);
	if (destination->kind->close)
		destination->kind->close(destination);
	MemoryContextDelete(courier->context);
}

void
courier_note_state(Courier *courier, SubscriptionState state, TimestampTz now)
{
	courier->latest = state;
	if (state.revision != courier->subscription->state.revision && courier->stale_since == 0)
	{
		courier->stale_since = now;
		courier->lock_again_at = courier->locked_out_since = 0;
	}
}

bool
courier_is_working(const Courier *courier)
{
	return courier->stale_since == 0 && !courier->latest.paused && !courier->stopping;
}

static void
check_state(Courier *courier, TimestampTz now)
{
	SubscriptionState state = {.revision = -1, .replays = -1};

	subscription_get_state(courier->subscription->id, &state);
	courier_note_state(courier, state, now);
	courier->checked = true;
}

/* Take the lock unless a command holds it, and see whether one has changed anything. */
static bool
lock_ledger(Courier *courier, TimestampTz now)
{
	if (courier->locked)
		return true;
	if (!subscription_lock(courier->subscription->id, SUBSCRIPTION_WHOLE, false, false))
	{
		if (courier->locked_out_since == 0)
			courier->locked_out_since = now;
		courier->lock_again_at =
			now + Min(MIN_LOCK_RETRY + now - courier->locked_out_since, MAX_LOCK_RETRY);
		return false;
	}
	courier->locked_out_since = 0;
	courier->needs_lock = false;
	check_state(courier, now);
	return courier->locked = true;
}

static void
save(Courier *courier, TimestampTz now)
{
	Window *window = courier->window;
	PositionRange *ranges;
	int count = window_settled(window, courier->position, &ranges);

	ledger_pass_all(courier->ledger, ranges, count);
	ledger_save(courier->ledger);
	pfree(ranges);
	if (window->has_tally)
		tally_add(courier->subscription->id, &window->tally);
	window->tally = (Tally){.failed = 0};
	window->delivered = window->has_tally = false;
	courier->saved_at = now;
	courier->saved_position = courier->position;
}

static void
book_cleared(Courier *courier)
{
	ListCell *cell;

	foreach (cell, courier->window->cleared)
		ledger_settle_aside(courier->ledger, ((Cleared *) lfirst(cell))->strand,
							((Cleared *) lfirst(cell))->seq);
	list_free_deep(courier->window->cleared);
	courier->window->cleared = NIL;
}

static void
set_strand_aside(Courier *courier, Strand *strand)
{
	for (Entry *entry = strand->first; entry && !strand->is_aside; entry = entry->next)
		ledger_set_aside(courier->ledger, strand->id, &entry->message);
}

static void
book_failures(Courier *courier)
{
	while (!dlist_is_empty(&courier->window->failed))
	{
		Strand *strand = dlist_head_element(Strand, node, &courier->window->failed);

		set_strand_aside(courier, strand);
		ledger_fail(courier->ledger, strand->id, strand->first->message.seq, &strand->failure);
		window_moved_aside(courier->window, strand, NULL);
	}
}

static TimestampTz
sweep_allowed(const Courier *courier)
{
	return courier->swept_at + ledger_count_addressed(courier->ledger) * SWEEP_SPACING;
}

/* Those in the window are dropped when their turn comes. */
static void
sweep(Courier *courier, TimestampTz now)
{
	ListCell *cell;

	foreach (cell, ledger_withdrawn(courier->ledger))
	{
		const Hold *hold = lfirst(cell);

		if (!window_has_strand(courier->window, hold->row.strand))
			ledger_settle_aside(courier->ledger, hold->row.strand, hold->row.seq);
	}
	courier->swept_at = now;
}

static bool
is_full(const Courier *courier, const Allowance *allowance, TimestampTz now)
{
	return courier->refused_bytes > 0 &&
		   !allowance_has_helping(allowance, courier->window, courier->refused_bytes, now);
}

/* When to make room for other keys by setting a strand aside behind its flight. */
static TimestampTz
unclog_due(const Courier *courier, const Allowance *allowance, TimestampTz now)
{
	Window *window = courier->window;
	Flight *flight;
	Strand *strand;

	if (!is_full(courier, allowance, now) || window->breaker.state != BREAKER_CLOSED ||
		window->nflights >= courier->destination->concurrency)
		return DT_NOEND;
	flight = window_find_clog(window, &strand);
	return flight ? flight->began + SLOW_FLIGHT : DT_NOEND;
}

static void
unclog(Courier *courier)
{
	Strand *strand;
	Flight *flight = window_find_clog(courier->window, &strand);

	set_strand_aside(courier, strand);
	window_moved_aside(courier->window, strand, flight);
}

static void
admit(Courier *courier, int64 strand, const Message *message, const HoldRow *hold,
	  Allowance *allowance)
{
	allowance->excess_bytes -= allowance_excess(allowance, courier->window);
	window_add(courier->window, strand, message, hold);
	allowance->excess_bytes += allowance_excess(allowance, courier->window);
}

/* Retries get half the flights at most. */
static bool
wants_retries(const Courier *courier)
{
	return courier_is_working(courier) &&
		   courier->window->naside < Max(courier->destination->concurrency / 2, 1);
}

static TimestampTz
retries_due(const Courier *courier)
{
	TimestampTz turn = breaker_next_turn(&courier->window->breaker);

	return Max(ledger_next_due(courier->ledger), turn);
}

/* The first messages of a strand aside; only one, if that has failed. */
static void
load_run(Courier *courier, const Hold *hold, Allowance *allowance, TimestampTz now)
{
	Window *window = courier->window;
	RowScan *scan = aside_scan_strand(courier->subscription->id, hold->row.strand, hold->row.seq);
	Size limit = window->bytes + allowance_retry_run(allowance);
	int run = hold->row.attempts > 0 ? 1 : RETRY_RUN;
	MemoryContext fetched =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga retries", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(fetched);
	Message message;

	for (int n = 0; n < run && window->bytes < limit && rows_next(scan); n++)
	{
		if (!allowance_has_room_for_retry(allowance, window, aside_size(scan)))
		{
			if (n == 0)
				ledger_postpone(courier->ledger, hold, now + ROOM_RETRY);
			break;
		}
		aside_message(scan, &message);
		admit(courier, hold->row.strand, &message, &hold->row, allowance);
	}
	rows_end_and_close(scan);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(fetched);
}

static void
load_retries(Courier *courier, Allowance *allowance, TimestampTz now)
{
	while (wants_retries(courier) && retries_due(courier) <= now)
	{
		Hold *hold = ledger_take_due(courier->ledger, now);

		/* Otherwise it comes back to the queue when what is in the window has been booked. */
		if (!window_has_strand(courier->window, hold->row.strand))
			load_run(courier, hold, allowance, now);
	}
}

static void
report_outage(Courier *courier)
{
	const char *outage = courier->window->outage;
	Datum arguments[] = {Int32GetDatum(courier->subscription->id),
						 CStringGetTextDatum(outage ? outage : ""),
						 BoolGetDatum(courier->window->gone)};

	query_value("SELECT outbox._report_outage($1, nullif($2, ''), $3)", 3,
				(Oid[]){INT4OID, TEXTOID, BOOLOID}, arguments);

	if (outage && !courier->reported_outage)
		ereport(LOG,
				errmsg("outbox_saga subscription \"%s\" is unavailable: %s",
					   courier->subscription->name, outage),
				errdetail("It is in database \"%s\".", get_database_name(MyDatabaseId)));
	else if (!outage && courier->reported_outage)
		ereport(LOG,
				errmsg("outbox_saga subscription \"%s\" is available again",
					   courier->subscription->name),
				errdetail("It is in database \"%s\".", get_database_name(MyDatabaseId)));
	courier->reported_outage = outage != NULL;
	courier->window->outage_is_news = false;
}

/* Deliveries that a stale courier has made still count, unless the command was a replay. */
static void
close_books(Courier *courier, TimestampTz now)
{
	const Subscription *present = subscription_get(courier->subscription->id);
	MemoryContext caller;

	if (present == NULL || present->state.replays != courier->subscription->state.replays)
		return;
	caller = MemoryContextSwitchTo(courier->context);
	courier->ledger = ledger_load(courier->subscription);
	MemoryContextSwitchTo(caller);

	/* Consumers who have taken over may be settling those rows, and we must not wait for them. */
	if (present->mode == SUBSCRIPTION_PUSH)
		book_cleared(courier);

	/* What we passed over after the last delivery, the new definition may want. */
	courier->position = courier->window->highest_settled;
	save(courier, now);
}

/* A large message that cannot leave must not use up the room for other couriers' ones. */
static bool
is_hoarding(const Courier *courier, const Allowance *allowance, TimestampTz now)
{
	const Window *window = courier->window;

	return window->nflights == 0 && allowance_excess(allowance, window) > 0 &&
		   (!courier_is_working(courier) || breaker_next_turn(&window->breaker) > now ||
			(window->naside == 0 && ledger_is_overwhelmed(courier->ledger)));
}

static Courier *
start_over(Courier *old, bool same_receiver)
{
	Courier *courier = courier_create(old->subscription->id);

	if (courier)
	{
		courier->stopping = old->stopping;
		courier->reported_outage = old->reported_outage;
		if (same_receiver)
			courier->window->breaker = old->window->breaker;
	}
	courier_destroy(old);
	return courier;
}

Courier *
courier_keep_books(Courier *courier, Allowance *allowance, TimestampTz now)
{
	if (!lock_ledger(courier, now))
		return courier;

	if (courier->stale_since != 0)
	{
		if (courier->window->nflights > 0 && now < courier->stale_since + GRACE)
			return courier;
		close_books(courier, now);
		return start_over(courier, false);
	}

	book_cleared(courier);
	book_failures(courier);
	if (unclog_due(courier, allowance, now) <= now)
		unclog(courier);
	if (sweep_allowed(courier) <= now)
		sweep(courier, now);
	save(courier, now);
	if (courier->window->outage_is_news || courier->window->gone)
		report_outage(courier);
	if (is_hoarding(courier, allowance, now))
		return start_over(courier, true);
	load_retries(courier, allowance, now);
	return courier;
}

TimestampTz
courier_books_due(const Courier *courier, const Allowance *allowance, int64 save_interval,
				  TimestampTz now)
{
	const Window *window = courier->window;
	TimestampTz due = DT_NOEND;
	TimestampTz unclog_at;

	if (courier->stale_since != 0)
		return Max(window->nflights > 0 ? courier->stale_since + GRACE : 0, courier->lock_again_at);

	if (courier->position != courier->saved_position)
		due = courier->saved_at + (courier->stopping ? 0 : LAZY_SAVE_INTERVAL);
	if (window->gone)
		due = courier->saved_at + MAX_LOCK_RETRY; /* should the pause have met a locked row */
	if (window->delivered || window->has_tally || window->outage_is_news)
		due = courier->saved_at + (courier->stopping ? 0 : save_interval);
	if (wants_retries(courier))
		due = Min(due, window->cleared && window->naside == 0 ? 0 : retries_due(courier));
	if (ledger_count_addressed(courier->ledger) > 0 && !courier->stopping)
		due = Min(due, sweep_allowed(courier) + SWEEP_INTERVAL);
	if (courier->refused_bytes > 0 && breaker_next_turn(&window->breaker) > now)
		due = Min(due, breaker_next_turn(&window->breaker));
	if (!dlist_is_empty(&courier->window->failed) || courier->needs_lock ||
		is_hoarding(courier, allowance, now))
		due = 0;
	unclog_at = unclog_due(courier, allowance, now);
	return Max(Min(due, unclog_at), courier->lock_again_at);
}

TimestampTz
courier_work_due(const Courier *courier, int64 durable, TimestampTz now)
{
	const Window *window = courier->window;
	bool has_untried = (window->count > 0 || courier->position < durable) &&
					   !ledger_is_overwhelmed(courier->ledger);

	if (window->nflights > 0)
		return now;
	if (courier->latest.paused)
		return DT_NOEND;
	if (has_untried || window->naside > 0)
		return Max(now, breaker_next_turn(&window->breaker));
	return retries_due(courier);
}

bool
courier_takes_offers(const Courier *courier)
{
	return courier_is_working(courier) && !courier->needs_lock &&
		   !ledger_is_overwhelmed(courier->ledger);
}

bool
courier_is_hungry(const Courier *courier, const Allowance *allowance, TimestampTz now)
{
	return courier_takes_offers(courier) && !is_full(courier, allowance, now);
}

static bool
take_behind_hold(Courier *courier, int64 strand, const Message *message, TimestampTz now)
{
	courier->needs_lock = !lock_ledger(courier, now);
	if (courier->needs_lock || courier->stale_since != 0)
		return false;
	ledger_set_aside(courier->ledger, strand, message);
	courier->window->highest_settled = message->seq;
	return true;
}

static bool
take_into_window(Courier *courier, int64 strand, const Message *message, Allowance *allowance,
				 TimestampTz now)
{
	Size size = window_entry_size(message);

	/* A commit is visible before it wakes us, and its changes apply to its own messages. */
	if (!courier->checked)
		check_state(courier, now);
	if (!courier_is_working(courier))
		return false;

	if (!allowance_has_room(allowance, courier->window, size, now))
	{
		courier->refused_bytes = size;
		return false;
	}
	admit(courier, strand, message, NULL, allowance);
	return true;
}

bool
courier_offer(Courier *courier, const Message *message, Allowance *allowance, TimestampTz now)
{
	if (ledger_is_owed(courier->ledger, message))
	{
		int64 strand = subscription_strand(message);

		if (ledger_find_hold(courier->ledger, strand)
				? !take_behind_hold(courier, strand, message, now)
				: !take_into_window(courier, strand, message, allowance, now))
			return false;
	}
	courier->refused_bytes = 0;
	return true;
}

void
courier_finish_books(Courier *courier, TimestampTz now)
{
	if (courier->ledger->wrote_aside)
		save(courier, now);
	courier->checked = courier->locked = false;
}
