/*
 * ledger.c
 *		What a subscription is still owed: the rules of order, retry and giving up.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "delivery/address.h"
#include "delivery/ledger.h"
#include "delivery/progress.h"
#include "worker/wake.h"

static int
earlier_first(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	return timestamp_cmp_internal(pairingheap_const_container(Hold, node, b)->row.due,
								  pairingheap_const_container(Hold, node, a)->row.due);
}

static void
dequeue(Ledger *ledger, Hold *hold)
{
	if (hold->queued)
		pairingheap_remove(ledger->queue, &hold->node);
	hold->queued = false;
}

static void
set_hold(Ledger *ledger, const HoldRow *row)
{
	bool found;
	Hold *hold = hash_search(ledger->holds, &row->strand, HASH_ENTER, &found);

	if (found)
		dequeue(ledger, hold);
	*hold = (Hold){.row = *row, .queued = true};
	pairingheap_add(ledger->queue, &hold->node);
}

static void
store_hold(Ledger *ledger, const HoldRow *row, const char *error)
{
	aside_store_hold(ledger->subscription->id, row, error);
	set_hold(ledger, row);
}

void
ledger_start_afresh(Ledger *ledger, int64 strand, int64 seq)
{
	HoldRow row = {strand, seq, .due = GetCurrentTimestamp(), .tried_at = DT_NOEND};

	store_hold(ledger, &row, NULL);
}

static Ledger *
make_ledger(const Subscription *subscription)
{
	Ledger *ledger = palloc0(sizeof(Ledger));
	HASHCTL hash = {
		.keysize = sizeof(int64), .entrysize = sizeof(Hold), .hcxt = CurrentMemoryContext};

	ledger->subscription = subscription;
	ledger->context = CurrentMemoryContext;
	ledger->holds =
		hash_create("outbox_saga holds", 8, &hash, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	ledger->queue = pairingheap_allocate(earlier_first, NULL);
	positions_init(&ledger->progress);
	return ledger;
}

static void
load_holds(Ledger *ledger, RowScan *scan)
{
	while (rows_next(scan))
	{
		HoldRow row = aside_hold(scan);

		set_hold(ledger, &row);
	}
	rows_end_and_close(scan);
}

Ledger *
ledger_load_as_of(const Subscription *subscription, Snapshot snapshot)
{
	Ledger *ledger = make_ledger(subscription);

	/* One snapshot for both, or a message on its way aside could be in neither. */
	snapshot = RegisterSnapshot(snapshot);
	progress_load(subscription->id, snapshot, &ledger->progress);
	load_holds(ledger, aside_scan_holds(subscription->id, snapshot));
	UnregisterSnapshot(snapshot);

	ledger->saved_cursor = positions_cursor(&ledger->progress);
	return ledger;
}

Ledger *
ledger_load(const Subscription *subscription)
{
	return ledger_load_as_of(subscription, GetLatestSnapshot());
}

static Subscription *
get_taken(int32 id)
{
	Subscription *subscription = subscription_get(id);

	if (subscription == NULL)
		elog(ERROR, "subscription %d does not exist", id);
	return subscription;
}

Ledger *
ledger_load_taken(int32 id)
{
	return ledger_load(get_taken(id));
}

Ledger *
ledger_load_strand(int32 id, int64 strand)
{
	Ledger *ledger = make_ledger(get_taken(id));

	load_holds(ledger, aside_scan_hold(id, strand));
	return ledger;
}

/* Put the strand's next message at its head, or let go of the strand if it has none. */
static void
find_head(Ledger *ledger, Hold *hold)
{
	int64 strand = hold->row.strand;
	RowScan *scan = aside_scan_strand(ledger->subscription->id, strand, hold->row.seq);

	if (rows_next(scan))
		ledger_start_afresh(ledger, strand, aside_seq(scan));
	else
	{
		aside_delete_hold(ledger->subscription->id, strand);
		hash_search(ledger->holds, &strand, HASH_REMOVE, NULL);
	}
	rows_end_and_close(scan);
}

static void
find_heads(Ledger *ledger)
{
	ListCell *cell;

	foreach (cell, ledger->headless)
		find_head(ledger, lfirst(cell));
	list_free(ledger->headless);
	ledger->headless = NIL;
}

void
ledger_save(Ledger *ledger)
{
	find_heads(ledger);
	if (ledger->unsaved)
	{
		progress_save(ledger->subscription->id, &ledger->progress, ledger->saved_cursor);
		ledger->saved_cursor = positions_cursor(&ledger->progress);
	}
	if (ledger->unsaved || ledger->wrote_aside)
	{
		CommandCounterIncrement();
		wake_announce_after_transaction(WAKE_DELIVERY);
		ledger->has_saved = true;
	}
	ledger->unsaved = ledger->wrote_aside = false;
}

static bool
is_wanted(const Ledger *ledger, const Message *message)
{
	return subscription_wants(ledger->subscription, message) &&
		   !(message->origin == MESSAGE_ADDRESSED && address_is_withdrawn(&message->id));
}

bool
ledger_is_owed(const Ledger *ledger, const Message *message)
{
	return positions_next_missing(&ledger->progress, message->seq) == message->seq &&
		   is_wanted(ledger, message);
}

LogScan *
ledger_scan(const Ledger *ledger)
{
	return scan_begin(positions_cursor(&ledger->progress), NULL);
}

bool
ledger_next_owed(const Ledger *ledger, LogScan *scan, Message *message, int64 *gap)
{
	*gap = scan->position + 1;
	for (;;)
	{
		int64 missing = positions_next_missing(&ledger->progress, scan->position + 1);

		scan_seek(scan, missing - 1);
		if (!scan_next(scan, message))
			return false;
		if (message->seq == missing ? is_wanted(ledger, message) : ledger_is_owed(ledger, message))
			return true;
	}
}

Hold *
ledger_find_hold(const Ledger *ledger, int64 strand)
{
	if (hash_get_num_entries(ledger->holds) == 0)
		return NULL;
	return hash_search(ledger->holds, &strand, HASH_FIND, NULL);
}

/* Each is a strand of its own. */
int64
ledger_count_addressed(const Ledger *ledger)
{
	return ledger->subscription->address ? hash_get_num_entries(ledger->holds) : 0;
}

List *
ledger_withdrawn(const Ledger *ledger)
{
	List *holds = NIL;
	RowScan *scan;

	if (ledger_count_addressed(ledger) == 0)
		return NIL;
	scan = aside_scan_all(ledger->subscription->id);
	while (rows_next(scan))
	{
		Hold *hold = ledger_find_hold(ledger, aside_strand(scan));

		if (hold && !hold->headless && address_is_withdrawn(aside_id(scan)))
			holds = lappend(holds, hold);
	}
	rows_end_and_close(scan);
	return holds;
}

int64
ledger_lowest_held(const Ledger *ledger)
{
	int64 lowest = PG_INT64_MAX;
	HASH_SEQ_STATUS all;
	Hold *hold;

	hash_seq_init(&all, ledger->holds);
	while ((hold = hash_seq_search(&all)) != NULL)
		lowest = Min(lowest, hold->row.seq);
	return lowest;
}

bool
ledger_is_overwhelmed(const Ledger *ledger)
{
	return hash_get_num_entries(ledger->holds) >= settings_max_failing_keys;
}

TimestampTz
ledger_next_due(const Ledger *ledger)
{
	if (pairingheap_is_empty(ledger->queue))
		return DT_NOEND;
	return pairingheap_container(Hold, node, pairingheap_first(ledger->queue))->row.due;
}

Hold *
ledger_take_due(Ledger *ledger, TimestampTz now)
{
	Hold *hold;

	if (ledger_next_due(ledger) > now)
		return NULL;
	hold = pairingheap_container(Hold, node, pairingheap_first(ledger->queue));
	dequeue(ledger, hold);
	return hold;
}

void
ledger_postpone(Ledger *ledger, const Hold *hold, TimestampTz until)
{
	HoldRow row = hold->row;

	row.due = until;
	set_hold(ledger, &row);
}

void
ledger_pass(Ledger *ledger, int64 first, int64 last)
{
	ledger->unsaved |= positions_add(&ledger->progress, first, last);
}

void
ledger_pass_all(Ledger *ledger, const PositionRange *ascending, int count)
{
	ledger->unsaved |= positions_add_all(&ledger->progress, ascending, count);
}

void
ledger_set_aside(Ledger *ledger, int64 strand, const Message *message)
{
	aside_insert(ledger->subscription->id, strand, message);
	if (ledger_find_hold(ledger, strand) == NULL)
		ledger_start_afresh(ledger, strand, message->seq);
	ledger_pass(ledger, message->seq, message->seq);
	ledger->wrote_aside = true;
}

/* The new head is looked up later, so that a run of messages costs one update of the hold. */
void
ledger_settle_aside(Ledger *ledger, int64 strand, int64 seq)
{
	Hold *hold = ledger_find_hold(ledger, strand);

	aside_delete(ledger->subscription->id, strand, seq);
	ledger->wrote_aside = true;
	if (hold && hold->row.seq == seq && !hold->headless)
	{
		MemoryContext caller = MemoryContextSwitchTo(ledger->context);

		dequeue(ledger, hold);
		hold->headless = true;
		ledger->headless = lappend(ledger->headless, hold);
		MemoryContextSwitchTo(caller);
	}
}

/*
 * A message's time is what its attempts took and the delays that followed them.
 * So it stands still through an outage, a pause or a stopped server.
 */
void
ledger_fail(Ledger *ledger, int64 strand, int64 seq, const Failure *failure)
{
	const Backoff *retry = &ledger->subscription->retry;
	TimestampTz now = GetCurrentTimestamp();
	const Hold *hold;
	HoldRow row;
	int64 delay;

	find_heads(ledger);
	hold = ledger_find_hold(ledger, strand);
	if (hold == NULL || hold->row.seq != seq)
		return; /* it waits behind another, and will get its own turn */

	row = hold->row;
	row.attempts++;
	row.tried_at = failure->began;
	delay = backoff_delay(retry, row.attempts, backoff_dice());
	delay = Max(delay, failure->retry_after);
	row.due = now + delay;

	if (!failure->excused)
	{
		row.spent += Max(now - failure->began, 0);
		if (row.spent >= retry->give_up_after)
			row.due = DT_NOEND;
		row.spent += delay;
	}
	store_hold(ledger, &row, failure->error);
	ledger->wrote_aside = true;
}
