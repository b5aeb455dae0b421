/*
 * claim.c
 *		Taking and settling messages in a transaction, beside other consumers.
 *
 * Strands are divided among a fixed number of lanes, and a consumer locks the
 * lanes of the messages that it takes until its transaction ends.  Only a ledger
 * that is read after that can be trusted, since the lane's last holder may have
 * committed a moment before.  So every claim looks twice: once to lock, and once
 * to take what is in the lanes that it has.
 *
 * A large claim would lock nearly every lane.  The next consumer would have to
 * read far ahead to fill its claim from the few that are left, and leave progress
 * in thousands of pieces.  So consumers that know their number take equal shares.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "utils/timestamp.h"

#include "delivery/address.h"
#include "delivery/claim.h"
#include "delivery/tally.h"

#define LANES 256

/* No claim reaches further into what is owed, so a search by id can stop there too. */
#define LOOKAHEAD (2 * CLAIM_MAX_MESSAGES)

#define CLAIM_BYTES (16 * 1024 * 1024)

/* Save a cursor that has only passed unwanted messages, once they are this many. */
#define WORTH_SAVING 1000

/* A withdrawn message costs a look-up each time that it is passed. */
#define WORTH_SAVING_ADDRESSED 100

typedef enum LaneState
{
	LANE_UNTRIED,
	LANE_OURS,
	LANE_TAKEN,
} LaneState;

typedef struct Search
{
	const Subscription *subscription;
	bool locking; /* the first look */
	int nlocked;
	int max_locked;
	int64 first_gap; /* up to here, the log owes nothing in our lanes */
	int64 unwanted;	 /* up to here, it owes nothing at all */
	uint8 lanes[LANES];
	Claim claim;
	int count;
	int max;
	int64 bytes;
} Search;

static int
lane_of(int64 strand)
{
	return (int) ((uint64) strand % LANES);
}

/* A lane that was refused stays refused, or a later message could overtake one in it. */
static bool
has_lane(Search *search, int64 strand)
{
	int lane = lane_of(strand);

	if (search->locking && search->lanes[lane] == LANE_UNTRIED)
	{
		bool locked = search->nlocked < search->max_locked &&
					  subscription_lock(search->subscription->id, lane + 1, true, false);

		search->lanes[lane] = locked ? LANE_OURS : LANE_TAKEN;
		search->nlocked += locked;
	}
	search->claim.contended |= search->lanes[lane] != LANE_OURS;
	return search->lanes[lane] == LANE_OURS;
}

static bool
has_enough(const Search *search)
{
	return search->count >= search->max || search->bytes >= CLAIM_BYTES;
}

/* A gap of 0 means that the message is aside. */
static void
take(Search *search, int64 strand, const Message *message, int64 gap)
{
	const Hold *hold = ledger_find_hold(search->claim.ledger, strand);
	Owed *owed;

	search->count++;
	search->bytes += message->payload.len;
	if (search->locking)
		return;

	owed = palloc(sizeof(Owed) + message_size(message));
	message_copy(&owed->message, message, (char *) (owed + 1));
	owed->strand = strand;
	owed->is_aside = gap == 0;
	owed->has_failed = hold && hold->row.seq == message->seq && hold->row.attempts > 0;
	owed->gap = gap;
	search->claim.owed = lappend(search->claim.owed, owed);
}

static void
drop_withdrawn(Search *search)
{
	ListCell *cell;

	foreach (cell, ledger_withdrawn(search->claim.ledger))
	{
		const Hold *hold = lfirst(cell);

		if (has_lane(search, hold->row.strand) && !search->locking)
			ledger_settle_aside(search->claim.ledger, hold->row.strand, hold->row.seq);
	}
}

static void
look_aside(Search *search, TimestampTz now)
{
	while (!has_enough(search))
	{
		Hold *hold = ledger_take_due(search->claim.ledger, now);
		RowScan *scan;
		Message message;

		if (hold == NULL)
			break;
		if (!has_lane(search, hold->row.strand))
			continue;
		scan = aside_scan_strand(search->subscription->id, hold->row.strand, hold->row.seq);
		while (!has_enough(search) && rows_next(scan))
		{
			aside_message(scan, &message);
			take(search, hold->row.strand, &message, 0);
		}
		rows_end_and_close(scan);
	}
}

static void
look_in_log(Search *search, int64 limit)
{
	Ledger *ledger = search->claim.ledger;
	LogScan *scan = ledger_scan(ledger);
	int64 start = scan->position;
	int seen = 0;
	Message message;
	int64 gap;

	if (search->first_gap > start + 1)
		scan_seek(scan, search->first_gap - 1);
	scan->limit = limit;
	for (;
		 seen < LOOKAHEAD && !has_enough(search) && ledger_next_owed(ledger, scan, &message, &gap);
		 seen++)
	{
		int64 strand = subscription_strand(&message);

		if (seen == 0 && search->locking)
			search->unwanted = message.seq - 1;
		if (!has_lane(search, strand))
			continue;
		if (search->first_gap == 0 && search->locking)
			search->first_gap = gap;
		if (ledger_find_hold(ledger, strand) == NULL)
			take(search, strand, &message, gap);
		else if (!search->locking)
		{
			ledger_set_aside(ledger, strand, &message);
			ledger_pass(ledger, gap, message.seq);
			search->claim.again = 0;
		}
	}
	if (seen == 0 && search->locking)
		search->unwanted = scan->position;
	if (search->unwanted - start >=
		(search->subscription->address ? WORTH_SAVING_ADDRESSED : WORTH_SAVING))
		ledger_pass(ledger, 0, search->unwanted);
	scan_end(scan);
}

static void
begin_look(Search *search, bool locking)
{
	search->locking = locking;
	search->count = 0;
	search->bytes = 0;
	search->claim = (Claim){ledger_load(search->subscription), .again = DT_NOEND};
}

static void
look(Search *search, bool locking, int64 limit)
{
	begin_look(search, locking);
	drop_withdrawn(search);
	look_aside(search, GetCurrentTimestamp());
	search->claim.again = ledger_next_due(search->claim.ledger);
	if (!ledger_is_overwhelmed(search->claim.ledger))
		look_in_log(search, limit);
}

static int
compare_owed(const ListCell *left, const ListCell *right)
{
	int64 a = ((Owed *) lfirst(left))->message.seq;
	int64 b = ((Owed *) lfirst(right))->message.seq;

	return (a > b) - (a < b);
}

Claim
claim_next(const Subscription *subscription, int max, int64 limit, int consumers)
{
	Search search = {subscription, .max = max, .max_locked = (LANES + consumers - 1) / consumers};

	look(&search, true, limit);
	if (search.nlocked > 0)
	{
		look(&search, false, limit);

		/* What the first look saw was settled meanwhile, so there may be more behind it. */
		if (search.claim.owed == NIL)
			search.claim.again = 0;
	}
	list_sort(search.claim.owed, compare_owed);
	return search.claim;
}

static int
compare_ids(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(pg_uuid_t));
}

static void
take_if_wanted(Search *search, const pg_uuid_t *ids, int64 strand, const Message *message,
			   int64 gap)
{
	if (bsearch(&message->id, ids, search->max, sizeof(pg_uuid_t), compare_ids) == NULL)
		return;
	if (search->locking)
		search->lanes[lane_of(strand)] = LANE_OURS;
	if (search->lanes[lane_of(strand)] == LANE_OURS)
		take(search, strand, message, gap);
}

/* The log first: a message only ever moves from there to aside. */
static void
look_for_ids(Search *search, bool locking, const pg_uuid_t *ids)
{
	LogScan *log;
	RowScan *aside;
	Message message;
	int64 gap;

	begin_look(search, locking);
	log = ledger_scan(search->claim.ledger);
	for (int seen = 0; seen < LOOKAHEAD && search->count < search->max &&
					   ledger_next_owed(search->claim.ledger, log, &message, &gap);
		 seen++)
		take_if_wanted(search, ids, subscription_strand(&message), &message, gap);
	scan_end(log);
	if (search->count >= search->max)
		return;

	aside = aside_scan_all(search->subscription->id);
	while (search->count < search->max && rows_next(aside))
	{
		if (bsearch(aside_id(aside), ids, search->max, sizeof(pg_uuid_t), compare_ids) == NULL)
			continue;
		aside_message(aside, &message);
		take_if_wanted(search, ids, aside_strand(aside), &message, 0);
	}
	rows_end_and_close(aside);
}

Claim
claim_by_id(const Subscription *subscription, const pg_uuid_t *ids, int count)
{
	pg_uuid_t *sorted = palloc(Max(count, 1) * sizeof(pg_uuid_t));
	Search search = {subscription, .locking = false};

	/* A reply often gets a message withdrawn before its ack, which would then search in vain. */
	for (int i = 0; i < count; i++)
		if (subscription->address == NULL || !address_is_withdrawn(&ids[i]))
			sorted[search.max++] = ids[i];
	qsort(sorted, search.max, sizeof(pg_uuid_t), compare_ids);
	search.max = (int) qunique(sorted, search.max, sizeof(pg_uuid_t), compare_ids);

	/* In ascending order, so that two acknowledgements cannot deadlock. */
	look_for_ids(&search, true, sorted);
	for (int lane = 0; lane < LANES; lane++)
		if (search.lanes[lane] == LANE_OURS)
			subscription_lock(subscription->id, lane + 1, true, true);

	if (search.count > 0)
		look_for_ids(&search, false, sorted);
	list_sort(search.claim.owed, compare_owed);
	return search.claim;
}

void
claim_settle(Claim *claim, Owed *owed)
{
	Tally tally = {.failed = 0};

	tally_delivery(&tally, &owed->message, GetCurrentTimestamp());
	tally_add(claim->ledger->subscription->id, &tally);
	if (owed->is_aside)
		ledger_settle_aside(claim->ledger, owed->strand, owed->message.seq);
	else
		ledger_pass(claim->ledger, owed->gap, owed->message.seq);
}

/* What is aside must precede what is in the log, so the strand's earlier messages go first. */
void
claim_fail(Claim *claim, Owed *owed, const Failure *failure)
{
	Failure shown = *failure;

	if (owed->message.origin == MESSAGE_ADDRESSED)
		shown.error =
			address_record_failure(claim->ledger->subscription, &owed->message, failure->error);
	if (!owed->is_aside)
	{
		LogScan *scan = ledger_scan(claim->ledger);
		Message message;
		int64 gap;

		scan->limit = owed->message.seq;
		while (ledger_next_owed(claim->ledger, scan, &message, &gap))
			if (subscription_strand(&message) == owed->strand)
				ledger_set_aside(claim->ledger, owed->strand, &message);
		scan_end(scan);
		ledger_pass(claim->ledger, owed->gap, owed->message.seq);
	}
	ledger_fail(claim->ledger, owed->strand, owed->message.seq, &shown);
	tally_add(claim->ledger->subscription->id, &(Tally){.failed = 1});
}
