/*
 * dispatch.c
 *		Handing a courier's messages to its destination, and taking the answers.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/error.h"
#include "delivery/address.h"
#include "delivery/dispatch.h"
#include "worker/worker.h"

/* A rate limit makes up for a late turn of the loop, but saves up no burst. */
#define RATE_SLACK MILLISECONDS(5)

static void
finish_flight(Shipment *shipment, const Answer *answer)
{
	Flight *flight = (Flight *) shipment;
	const Subscription *subscription = flight->window->subscription;
	Answer judged = *answer;

	if (subscription->address)
		address_take_answer(subscription, shipment->messages[0], &judged);
	window_land(flight, &judged, GetCurrentTimestamp());
}

static void
send_flight(Destination *destination, Shipment *shipment)
{
	MemoryContext context = CurrentMemoryContext;

	shipment->finish = finish_flight;
	PG_TRY();
	{
		destination->kind->send(destination, shipment);
	}
	PG_CATCH();
	{
		Answer answer = {.outcome = OUTCOME_FAILED};

		answer.error = error_catch(context)->message;
		finish_flight(shipment, &answer);
	}
	PG_END_TRY();
	MemoryContextReset(context);
}

static bool
is_withdrawn_now(const Message *message)
{
	MemoryContext caller = CurrentMemoryContext;
	bool withdrawn;

	worker_begin();
	withdrawn = address_is_withdrawn(&message->id);
	worker_commit();
	MemoryContextSwitchTo(caller);
	return withdrawn;
}

/* NULL if its message was withdrawn while it waited.  That does not use up a probe. */
static Flight *
take_flight(Window *window, bool untried, TimestampTz now)
{
	Breaker breaker = window->breaker;
	Flight *flight = window_take_flight(window, untried, now);

	if (window->subscription->address == NULL || !is_withdrawn_now(flight->shipment.messages[0]))
		return flight;
	window_drop(flight);
	window->breaker = breaker;
	return NULL;
}

TimestampTz
dispatch_flights(Courier *courier, Allowance *allowance, TimestampTz now)
{
	Destination *destination = courier->destination;
	bool untried;

	if (courier->window->count == 0 || !courier_is_working(courier))
		return DT_NOEND;

	untried = !ledger_is_overwhelmed(courier->ledger);
	while (!destination->kind->uses_sockets || allowance_has_socket(allowance, courier->window))
	{
		TimestampTz turn = window_next_flight(courier->window, untried);
		Flight *flight;

		turn = Max(turn, courier->next_rated);
		if (turn > now)
			return turn;
		flight = take_flight(courier->window, untried, now);
		if (flight == NULL)
			continue;
		if (destination->rate_limit > 0)
			courier->next_rated = Max(courier->next_rated, now - RATE_SLACK) +
								  (int64) (USECS_PER_SEC / destination->rate_limit);

		allowance->all_flights += destination->kind->uses_sockets;
		send_flight(destination, &flight->shipment);
	}
	return DT_NOEND;
}
