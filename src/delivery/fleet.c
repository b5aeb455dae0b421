/*
 * fleet.c
 *		All the couriers of a relay, and what they share.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "delivery/address.h"
#include "delivery/audience.h"
#include "delivery/dispatch.h"
#include "delivery/fleet.h"
#include "destination/sockets.h"

/* A courier saves its progress this often, or less so that all together stay in bounds. */
#define SAVE_INTERVAL MILLISECONDS(25)
#define SAVE_SPACING MILLISECONDS(1)

/* Limits on one transaction, so that sockets are not kept waiting, nor the lock table filled. */
#define OFFERS_PER_SCAN 100000
#define MESSAGES_PER_SCAN 4096
#define BYTES_PER_SCAN (16 * 1024 * 1024)
#define BOOKS_PER_TRANSACTION 128

/*
 * After so many, look for answers first.  Quick receivers then need few connections,
 * and libcurl searches all of a host's for each request.
 */
#define FLIGHTS_PER_TURN 64

static List *couriers; /* by subscription id, in TopMemoryContext */
static Allowance allowance;
static int64 save_interval;
static int first_in_line;

static bool is_halted;
static bool stopping;
static TimestampTz asked_to_stop;

static void
mark_stopping(void)
{
	ListCell *cell;

	foreach (cell, couriers)
		((Courier *) lfirst(cell))->stopping = is_halted || stopping;
}

/* Both lists are in order of id. */
void
fleet_reconfigure(bool halted, TimestampTz now)
{
	List *subscriptions = subscription_list();
	List *old = couriers;
	int n = 0;
	ListCell *cell;

	couriers = NIL;
	audience_forget();
	foreach (cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);
		Courier *courier = NULL;
		MemoryContext caller;

		for (; n < list_length(old) && courier == NULL; n++)
		{
			Courier *candidate = list_nth(old, n);

			if (candidate->subscription->id > subscription->id)
				break;
			if (candidate->subscription->id == subscription->id)
				courier = candidate;
			else
				courier_destroy(candidate);
		}
		if (courier)
			courier_note_state(courier, subscription->state, now);
		else if (subscription->mode != SUBSCRIPTION_PUSH ||
				 (courier = courier_create(subscription->id)) == NULL)
			continue;

		caller = MemoryContextSwitchTo(TopMemoryContext);
		couriers = lappend(couriers, courier);
		MemoryContextSwitchTo(caller);
	}
	for_each_from (cell, old, n)
		courier_destroy(lfirst(cell));
	list_free(old);

	is_halted = halted;
	mark_stopping();
	allowance_divide(&allowance, list_length(couriers));
}

void
fleet_disband(void)
{
	ListCell *cell;

	foreach (cell, couriers)
		courier_destroy(lfirst(cell));
	list_free(couriers);
	audience_forget();
	couriers = NIL;
}

static void
count_resources(void)
{
	int flying = 0;
	int unsaved = 0;
	ListCell *cell;

	allowance.excess_bytes = 0;
	allowance.all_flights = 0;
	foreach (cell, couriers)
	{
		Courier *courier = lfirst(cell);
		Window *window = courier->window;

		unsaved += window->delivered;
		if (window->count == 0)
			continue;
		allowance.excess_bytes += allowance_excess(&allowance, window);
		if (courier->destination->kind->uses_sockets)
		{
			allowance.all_flights += window->nflights;
			flying += window->nflights > 0 || window->breaker.state == BREAKER_CLOSED;
		}
	}
	allowance.flights = Max(sockets_budget() / 2 / Max(flying, 1), 1);
	save_interval = Max(SAVE_INTERVAL, unsaved * SAVE_SPACING);
}

static bool
wants_to_read(const Courier *courier, int64 durable, TimestampTz now)
{
	return courier->position < durable && courier_is_hungry(courier, &allowance, now);
}

/* The couriers that may read, by position. */
typedef struct Queue
{
	Courier **couriers;
	int count;
	int joined;	 /* so many have had their turn, or are having it */
	int reading; /* so many are having it */
} Queue;

static void
join_scan(Queue *queue, int64 position)
{
	while (queue->joined < queue->count && queue->couriers[queue->joined]->position <= position)
	{
		queue->couriers[queue->joined++]->is_reading = true;
		queue->reading++;
	}
}

static void
leave_scan(Queue *queue, Courier *courier, int64 position)
{
	courier->position = position;
	courier->is_reading = false;
	queue->reading--;
}

/* Read the log for the next courier in the queue, and for those that it catches up with. */
static void
feed_next(Queue *queue, int64 durable, TimestampTz now)
{
	int first = queue->joined;
	LogScan *scan = scan_begin(queue->couriers[first]->position, NULL);
	int64 messages = 0;
	int64 offers = 0;
	int64 bytes = 0;
	Message message;

	scan->limit = durable;
	join_scan(queue, scan->position);
	while (queue->reading > 0 && messages++ < MESSAGES_PER_SCAN && offers < OFFERS_PER_SCAN &&
		   bytes < BYTES_PER_SCAN && scan_next(scan, &message))
	{
		const List *audience = audience_of(&message, couriers, &offers);
		ListCell *cell;

		bytes += message.payload.len;
		join_scan(queue, message.seq - 1);
		foreach (cell, audience)
		{
			Courier *courier = lfirst(cell);

			if (courier->is_reading && !courier_offer(courier, &message, &allowance, now))
				leave_scan(queue, courier, message.seq - 1);
		}
	}
	for (int i = first; i < queue->joined; i++)
		if (queue->couriers[i]->is_reading)
			leave_scan(queue, queue->couriers[i], scan->position);
	scan_end(scan);
}

static int
compare_positions(const void *left, const void *right)
{
	int64 a = (*(Courier *const *) left)->position;
	int64 b = (*(Courier *const *) right)->position;

	return (a > b) - (a < b);
}

/*
 * Only a hungry courier starts a scan, but all on its way are topped up.  Or, with
 * a backlog, each would soon read the messages of all the others by itself.
 */
static void
feed(int64 durable, TimestampTz now)
{
	Queue queue = {.couriers = palloc(list_length(couriers) * sizeof(Courier *))};
	ListCell *cell;

	foreach (cell, couriers)
	{
		Courier *courier = lfirst(cell);

		if (courier->position < durable && courier_takes_offers(courier))
			queue.couriers[queue.count++] = courier;
	}
	qsort(queue.couriers, queue.count, sizeof(Courier *), compare_positions);

	while (queue.joined < queue.count)
	{
		if (courier_is_hungry(queue.couriers[queue.joined], &allowance, now))
			feed_next(&queue, durable, now);
		else
			queue.joined++;
	}
}

void
fleet_keep_books(int64 durable, TimestampTz now)
{
	int budget = BOOKS_PER_TRANSACTION;
	ListCell *cell;

	count_resources();
	foreach (cell, couriers)
	{
		Courier *courier = lfirst(cell);

		if (courier_books_due(courier, &allowance, save_interval, now) > now || budget-- <= 0)
			continue;
		lfirst(cell) = courier_keep_books(courier, &allowance, now);
		if (lfirst(cell) != courier)
			audience_forget();
		if (lfirst(cell) == NULL)
			couriers = foreach_delete_current(couriers, cell);
	}
	feed(durable, now);
	foreach (cell, couriers)
		courier_finish_books(lfirst(cell), now);
}

static int
count_flights(void)
{
	int count = 0;
	ListCell *cell;

	foreach (cell, couriers)
		count += ((Courier *) lfirst(cell))->window->nflights;
	return count;
}

/* The couriers take turns to be first, for when sockets are short. */
TimestampTz
fleet_dispatch(TimestampTz now)
{
	int count = list_length(couriers);
	TimestampTz next = DT_NOEND;
	TimestampTz pump_at;
	int served = 0;
	int enough;
	int flights;

	count_resources();
	enough = allowance.all_flights + FLIGHTS_PER_TURN;
	for (; served < count && allowance.all_flights < enough; served++)
	{
		TimestampTz again =
			dispatch_flights(list_nth(couriers, (first_in_line + served) % count), &allowance, now);

		next = Min(next, again);
	}
	first_in_line = (first_in_line + (served < count ? served : 1)) % Max(count, 1);

	/* A flight that lands here changes what may leave, and no socket will say so. */
	flights = count_flights();
	pump_at = destination_pump(now);
	return served < count || count_flights() < flights ? now : Min(next, pump_at);
}

/* While a flight from before the request to stop still hangs, the others may as well go on. */
void
fleet_wind_down(bool at_once, TimestampTz now)
{
	ListCell *cell;

	if (asked_to_stop == 0)
		asked_to_stop = now;

	stopping = true;
	foreach (cell, couriers)
	{
		Courier *courier = lfirst(cell);
		dlist_head *flights = &courier->window->flights;

		courier->stopping = !dlist_is_empty(flights) &&
							dlist_head_element(Flight, node, flights)->began <= asked_to_stop;
		stopping &= at_once || !courier->stopping;
		courier->stopping |= is_halted;
	}
	if (stopping)
		mark_stopping();
}

FleetOutlook
fleet_outlook(int64 durable, TimestampTz now)
{
	FleetOutlook outlook = {DT_NOEND, DT_NOEND, .empty = true, .wound_down = stopping};
	ListCell *cell;

	foreach (cell, couriers)
	{
		Courier *courier = lfirst(cell);
		TimestampTz books_due = courier_books_due(courier, &allowance, save_interval, now);
		TimestampTz work_due = is_halted ? DT_NOEND : courier_work_due(courier, durable, now);

		outlook.empty &= courier->window->count == 0 && books_due == DT_NOEND;
		outlook.wound_down &= courier->window->nflights == 0 && books_due == DT_NOEND;
		outlook.books_due =
			wants_to_read(courier, durable, now) ? 0 : Min(outlook.books_due, books_due);
		outlook.work_due = Min(outlook.work_due, work_due);
	}
	if (address_has_answers())
		outlook.books_due = 0;
	return outlook;
}
