/*
 * window.c
 *		The messages that the relay has in hand for a subscription.  No I/O.
 *
 * A strand is in at most one flight, and its entries leave from the front.  That
 * is all there is to order.
 */
#include "postgres.h"

#include "delivery/window.h"

/* A batch takes no further message once it is this large. */
#define BATCH_BYTES (1024 * 1024)

Window *
window_create(const Destination *destination, const Subscription *subscription)
{
	Window *window = palloc0(sizeof(Window));
	HASHCTL hash = {
		.keysize = sizeof(int64), .entrysize = sizeof(Strand), .hcxt = CurrentMemoryContext};

	window->destination = destination;
	window->subscription = subscription;
	window->context = CurrentMemoryContext;
	window->strands =
		hash_create("outbox_saga strands", 8, &hash, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	dlist_init(&window->from_log);
	dlist_init(&window->flights);
	dlist_init(&window->failed);
	dlist_init(&window->untried);
	dlist_init(&window->retries);
	return window;
}

bool
window_has_strand(const Window *window, int64 strand)
{
	return hash_search(window->strands, &strand, HASH_FIND, NULL) != NULL;
}

Size
window_entry_size(const Message *message)
{
	return sizeof(Entry) + message_size(message);
}

static void
enqueue(Window *window, Strand *strand, bool at_front)
{
	dlist_head *queue = strand->is_aside ? &window->retries : &window->untried;

	if (at_front)
		dlist_push_head(queue, &strand->node);
	else
		dlist_push_tail(queue, &strand->node);
	window->nuntried += !strand->is_aside;
}

void
window_add(Window *window, int64 id, const Message *message, const HoldRow *hold)
{
	Size size = window_entry_size(message);
	Entry *entry = MemoryContextAlloc(window->context, size);
	bool found;
	Strand *strand = hash_search(window->strands, &id, HASH_ENTER, &found);

	entry->next = NULL;
	entry->strand = strand;
	entry->batch_limit = message->origin == MESSAGE_ADDRESSED ? 1 : window->destination->batch_size;
	entry->size = size;
	message_copy(&entry->message, message, (char *) (entry + 1));
	window->count++;
	window->bytes += size;
	if (hold == NULL)
		dlist_push_tail(&window->from_log, &entry->node);

	if (found)
	{
		Assert(strand->is_aside == (hold != NULL));
		strand->last = strand->last->next = entry;
		return;
	}

	*strand = (Strand){id, entry, entry, .is_aside = hold != NULL, .suspect = {id, DT_NOEND}};
	enqueue(window, strand, false);
	if (hold == NULL)
		breaker_note_newcomer(&window->breaker);
	else
	{
		/* What has failed alone is retried alone. */
		if (hold->attempts > 0)
			entry->batch_limit = 1;
		strand->suspect = (Suspect){id, hold->tried_at, .blamed = hold->spent > 0};
		window->naside++;
	}
}

TimestampTz
window_next_flight(Window *window, bool untried)
{
	if (window->gone || window->nflights >= window->destination->concurrency ||
		(dlist_is_empty(&window->retries) && !(untried && window->nuntried > 0)))
		return DT_NOEND;
	return breaker_next_turn(&window->breaker);
}

/* The untried strand at a place from 0 to 1 in their queue. */
static dlist_node *
untried_at(Window *window, double place)
{
	dlist_node *node = dlist_tail_node(&window->untried);

	if (place == 0)
		return dlist_head_node(&window->untried);
	for (int steps = (int) ((1 - place) * window->nuntried); steps > 0; steps--)
		node = node->prev;
	return node;
}

/* Retries and untried strands take turns; but a retry is a poor probe. */
static dlist_node *
choose_first(Window *window, bool untried, TimestampTz now)
{
	bool probing = window->breaker.state != BREAKER_CLOSED;
	int nuntried = untried ? window->nuntried : 0;
	double place = breaker_take_turn(&window->breaker, &window->subscription->retry, nuntried, now);

	if (nuntried == 0)
		return dlist_head_node(&window->retries);
	if (probing || dlist_is_empty(&window->retries))
		return untried_at(window, place);

	window->retry_is_next = !window->retry_is_next;
	return window->retry_is_next ? untried_at(window, place) : dlist_head_node(&window->retries);
}

static int
compare_messages(const void *left, const void *right)
{
	int64 a = (*(const Message *const *) left)->seq;
	int64 b = (*(const Message *const *) right)->seq;

	return (a > b) - (a < b);
}

/* How many messages a flight that starts with this strand may have. */
static int
flight_limit(const Window *window, const Strand *strand)
{
	int limit = Min(strand->first->batch_limit, window->count);
	int count = 0;

	if (!window->destination->takes_runs)
		return limit;
	for (const Entry *entry = strand->first; entry && count < limit; entry = entry->next)
		count++;
	return count;
}

Flight *
window_take_flight(Window *window, bool untried, TimestampTz now)
{
	Strand *strand = dlist_container(Strand, node, choose_first(window, untried, now));
	dlist_head *queue = strand->is_aside ? &window->retries : &window->untried;
	int limit = flight_limit(window, strand);
	Flight *flight =
		MemoryContextAlloc(window->context, offsetof(Flight, entries) + 2 * sizeof(void *) * limit);
	Shipment *shipment = &flight->shipment;
	Size bytes = 0;

	*shipment = (Shipment){.messages = (const Message **) &flight->entries[limit]};
	flight->window = window;
	flight->began = now;
	dlist_push_tail(&window->flights, &flight->node);
	window->nflights++;

	for (Entry *entry = strand->first; entry && shipment->count < Min(limit, entry->batch_limit) &&
									   (bytes == 0 || bytes + entry->size <= BATCH_BYTES);)
	{
		if (entry == entry->strand->first)
		{
			dlist_delete(&entry->strand->node);
			window->nuntried -= !entry->strand->is_aside;
		}
		limit = Min(limit, entry->batch_limit);
		bytes += entry->size;
		flight->entries[shipment->count] = entry;
		shipment->messages[shipment->count++] = &entry->message;

		entry = entry->next;
		if (entry == NULL && !dlist_is_empty(queue))
			entry = dlist_head_element(Strand, node, queue)->first;
	}
	qsort(shipment->messages, shipment->count, sizeof(Message *), compare_messages);
	return flight;
}

static void
free_entry(Window *window, Entry *entry)
{
	window->count--;
	window->bytes -= entry->size;
	pfree(entry);
}

static void
free_strand(Window *window, Strand *strand)
{
	window->naside -= strand->is_aside;
	hash_search(window->strands, &strand->id, HASH_REMOVE, NULL);
}

static void
leave_log(Window *window, Entry *entry)
{
	dlist_delete(&entry->node);
	window->highest_settled = Max(window->highest_settled, entry->message.seq);
}

static void
note_cleared(Window *window, Entry *entry)
{
	MemoryContext caller = MemoryContextSwitchTo(window->context);
	Cleared *cleared = palloc(sizeof(Cleared));

	*cleared = (Cleared){entry->strand->id, entry->message.seq};
	window->cleared = lappend(window->cleared, cleared);
	MemoryContextSwitchTo(caller);
}

static bool
ends_its_strand(const Flight *flight, int i)
{
	return i + 1 == flight->shipment.count ||
		   flight->entries[i + 1]->strand != flight->entries[i]->strand;
}

static void
settle_entry(Window *window, Entry *entry)
{
	Strand *strand = entry->strand;

	if (strand->is_aside)
		note_cleared(window, entry);
	else
		leave_log(window, entry);
	strand->first = entry->next;
	strand->suspect = (Suspect){strand->id, DT_NOEND, .blamed = false};
	free_entry(window, entry);
	window->delivered = true;
}

/* Settle what was accepted of a run.  The flight is left with the message that it stopped at. */
static void
cut_run(Window *window, Flight *flight, int accepted, TimestampTz now)
{
	for (int i = 0; i < accepted; i++)
	{
		tally_delivery(&window->tally, &flight->entries[i]->message, now);
		settle_entry(window, flight->entries[i]);
	}
	flight->entries[0] = flight->entries[accepted];
	flight->shipment.count = 1;
}

static void
land_delivered(Window *window, Flight *flight)
{
	for (int i = 0; i < flight->shipment.count; i++)
	{
		Entry *entry = flight->entries[i];
		Strand *strand = entry->strand;
		bool is_last = ends_its_strand(flight, i);

		settle_entry(window, entry);
		if (is_last && strand->first)
			enqueue(window, strand, false);
		else if (is_last)
			free_strand(window, strand);
	}
}

/* Backwards if to the front, so that the strands keep their order either way. */
static void
requeue(Window *window, Flight *flight, bool at_front)
{
	int count = flight->shipment.count;

	for (int n = 0; n < count; n++)
	{
		int i = at_front ? count - 1 - n : n;

		if (ends_its_strand(flight, i))
			enqueue(window, flight->entries[i]->strand, at_front);
	}
}

static void
set_outage(Window *window, const char *error)
{
	const char *old = window->outage;

	/* The first answer is news too: it may end an outage from before our time. */
	if (window->has_landed && (old && error ? strcmp(old, error) == 0 : old == error))
		return;
	window->has_landed = window->outage_is_news = true;
	if (window->outage)
		pfree(window->outage);
	window->outage = error ? MemoryContextStrdup(window->context, error) : NULL;
}

static void
free_flight(Flight *flight)
{
	dlist_delete(&flight->node);
	flight->window->nflights--;
	pfree(flight);
}

static void
count_landing(Window *window, const Flight *flight, const Answer *answer, TimestampTz now)
{
	if (answer->outcome == OUTCOME_DELIVERED)
		for (int i = 0; i < flight->shipment.count; i++)
			tally_delivery(&window->tally, &flight->entries[i]->message, now);
	else if (answer->outcome == OUTCOME_FAILED ||
			 (answer->outcome == OUTCOME_DOUBTFUL && window->breaker.state == BREAKER_CLOSED))
		window->tally.failed += flight->shipment.count;
	else
		window->tally.unavailable += flight->shipment.count;
	window->has_tally = true;
}

void
window_land(Flight *flight, const Answer *answer, TimestampTz now)
{
	Window *window = flight->window;
	Strand *strand = flight->entries[0]->strand;
	int count;
	bool excused = breaker_note_answer(&window->breaker, &window->subscription->retry, answer,
									   &strand->suspect, now);

	if (window->destination->takes_runs && answer->outcome != OUTCOME_DELIVERED)
		cut_run(window, flight, answer->accepted, now);
	count = flight->shipment.count;

	set_outage(window, window->breaker.state == BREAKER_CLOSED ? NULL : answer->error);
	window->gone |= answer->outcome == OUTCOME_GONE;
	count_landing(window, flight, answer, now);

	if (answer->outcome == OUTCOME_DELIVERED)
		land_delivered(window, flight);
	else if (answer->outcome == OUTCOME_UNAVAILABLE || answer->outcome == OUTCOME_GONE)
		requeue(window, flight, false);
	else if (count > 1)
	{
		/* Split the batch until the message that fails stands alone. */
		for (int i = 0; i < count; i++)
			flight->entries[i]->batch_limit = (count + 1) / 2;
		requeue(window, flight, true);
	}
	else
	{
		strand->failure = (Failure){MemoryContextStrdup(window->context, answer->error),
									flight->began, answer->retry_after, excused};
		dlist_push_tail(&window->failed, &strand->node);
	}

	free_flight(flight);
}

void
window_drop(Flight *flight)
{
	land_delivered(flight->window, flight);
	free_flight(flight);
}

Flight *
window_find_clog(Window *window, Strand **strand)
{
	dlist_iter iter;

	dlist_foreach (iter, &window->flights)
	{
		Flight *flight = dlist_container(Flight, node, iter.cur);

		for (int i = 0; i < flight->shipment.count; i++)
		{
			*strand = flight->entries[i]->strand;
			if (ends_its_strand(flight, i) && flight->entries[i]->next && !(*strand)->is_aside)
				return flight;
		}
	}
	return NULL;
}

void
window_moved_aside(Window *window, Strand *strand, const Flight *flight)
{
	Entry *entry = strand->first;
	int keep = 0;

	for (int i = 0; flight && i < flight->shipment.count; i++)
		keep += flight->entries[i]->strand == strand;

	for (int i = 0; entry; i++)
	{
		Entry *next = entry->next;

		if (!strand->is_aside)
			leave_log(window, entry);
		if (i >= keep)
			free_entry(window, entry);
		else if (i == keep - 1)
		{
			entry->next = NULL;
			strand->last = entry;
		}
		entry = next;
	}

	window->naside += !strand->is_aside;
	strand->is_aside = true;
	if (keep == 0)
	{
		dlist_delete(&strand->node);
		pfree(unconstify(char *, strand->failure.error));
		free_strand(window, strand);
	}
}

/*
 * That is whatever has been offered and is not here.  Above the last message
 * that was settled, this says nothing worth storing.
 */
int
window_settled(Window *window, int64 offered, PositionRange **ranges)
{
	PositionRange range = {0, offered};
	int count = 0;
	dlist_iter iter;

	*ranges = palloc((window->count + 1) * sizeof(PositionRange));
	dlist_foreach (iter, &window->from_log)
	{
		int64 seq = dlist_container(Entry, node, iter.cur)->message.seq;

		if (seq > offered)
			break;
		if (range.first < seq)
			(*ranges)[count++] = (PositionRange){range.first, seq - 1};
		if (seq > window->highest_settled)
			return count;
		range.first = seq + 1;
	}
	if (range.first <= range.last)
		(*ranges)[count++] = range;
	return count;
}
