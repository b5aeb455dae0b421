/*
 * claim.c
 *		Taking and settling messages in a transaction, beside other consumers.
 *
 * Strands are divided among a fixed number of lanes, and a consumer locks the
 * lanes of the messages that it takes until its transaction ends.  Only a ledger
 * that is read after that can be trusted, since the lane's last holder may have
 * committed a moment before.  So every claim looks twice: once to lock, and once
 * to take what is in the lanes that it has.  The log is read only the first time,
 * since it can have come to owe less meanwhile, but not more.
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
	List *found;	/* of Owed: what the log owed in our lanes at the first look */
	int64 start;	/* where that look began */
	int64 unwanted; /* up to here, the log owes nothing */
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
	return search->lanes[lane] == LANE_OURS;
}

static bool
has_enough(const Search *search)
{
	return search->count >= search->max || search->bytes >= CLAIM_BYTES;
}

/* A gap of 0 means that the message is aside. */
static Owed *
make_owed(int64 strand, const Message *message, int64 gap)
{
	Owed *owed = palloc(sizeof(Owed) + message_size(message));

	message_copy(&owed->message, message, (char *) (owed + 1));
	owed->strand = strand;
	owed->is_aside = gap == 0;
	owed->gap = gap;
	return owed;
}

static void
count_in(Search *search, const Message *message)
{
	search->count++;
	search->bytes += message->payload.len;
}

static void
take(Search *search, Owed *owed)
{
	const Hold *hold = ledger_find_hold(search->claim.ledger, owed->strand);

	count_in(search, &owed->message);
	owed->has_failed = hold && hold->row.seq == owed->message.seq && hold->row.attempts > 0;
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
			if (search->locking)
				count_in(search, &message);
			else
				take(search, make_owed(hold->row.strand, &message, 0));
		}
		rows_end_and_close(scan);
	}
}

static void
look_in_log(Search *search, int64 limit)
{
	Ledger *ledger = search->claim.ledger;
	LogScan *scan = ledger_scan(ledger);
	int seen = 0;
	Message message;
	int64 gap;

	search->start = scan->position;
	scan->limit = limit;
	for (;
		 seen < LOOKAHEAD && !has_enough(search) && ledger_next_owed(ledger, scan, &message, &gap);
		 seen++)
	{
		int64 strand = subscription_strand(&message);

		if (seen == 0)
			search->unwanted = message.seq - 1;
		if (!has_lane(search, strand))
			continue;
		search->found = lappend(search->found, make_owed(strand, &message, gap));

		/* One that is to go aside needs memory too, but no place in the claim. */
		search->bytes += message.payload.len;
		search->count += ledger_find_hold(ledger, strand) == NULL;
	}
	if (seen == 0)
		search->unwanted = scan->position;
	scan_end(scan);
}

static void
take_found(Search *search)
{
	Ledger *ledger = search->claim.ledger;
	ListCell *cell;

	foreach (cell, search->found)
	{
		Owed *owed = lfirst(cell);

		if (has_enough(search))
			break;
		if (!ledger_is_owed(ledger, &owed->message))
			continue;
		if (ledger_find_hold(ledger, owed->strand) == NULL)
			take(search, owed);
		else
		{
			ledger_set_aside(ledger, owed->strand, &owed->message);
			ledger_pass(ledger, owed->gap, owed->message.seq);
			search->claim.again = 0;
		}
	}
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
	if (ledger_is_overwhelmed(search->claim.ledger))
		return;
	if (locking)
		look_in_log(search, limit);
	else
		take_found(search);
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
	if (search.unwanted - search.start >=
		(subscription->address ? WORTH_SAVING_ADDRESSED : WORTH_SAVING))
		ledger_pass(search.claim.ledger, 0, search.unwanted);
	list_sort(search.claim.owed, compare_owed);
	return search.claim;
}

int
claim_compare_ids(const void *left, const void *right)
{
	return memcmp(&((const Ticket *) left)->id, &((const Ticket *) right)->id, sizeof(pg_uuid_t));
}

static bool
fits(const Ticket *ticket, int64 seq)
{
	return ticket->seq == 0 || ticket->seq == seq;
}

/* For each of these sorted tickets, the first message that the log owes, or NULL. */
static Owed **
find_in_log(const Ledger *ledger, const Ticket *tickets, int count)
{
	Owed **found = palloc0(count * sizeof(Owed *));
	LogScan *scan = ledger_scan(ledger);
	int missing = count;
	Message message;
	int64 gap;

	for (int seen = 0;
		 seen < LOOKAHEAD && missing > 0 && ledger_next_owed(ledger, scan, &message, &gap); seen++)
	{
		const Ticket *ticket =
			bsearch(&(Ticket){.id = message.id}, tickets, count, sizeof(Ticket), claim_compare_ids);

		if (ticket && found[ticket - tickets] == NULL && fits(ticket, message.seq))
		{
			found[ticket - tickets] = make_owed(subscription_strand(&message), &message, gap);
			missing--;
		}
	}
	scan_end(scan);
	return found;
}

static Owed *
find_aside(const Subscription *subscription, const Ticket *ticket)
{
	RowScan *scan = aside_scan_id(subscription->id, &ticket->id);
	Owed *owed = NULL;
	Message message;

	while (owed == NULL && rows_next(scan))
	{
		if (!fits(ticket, aside_seq(scan)))
			continue;
		aside_message(scan, &message);
		owed = make_owed(aside_strand(scan), &message, 0);
	}
	rows_end_and_close(scan);
	return owed;
}

Claim
claim_by_ticket(const Subscription *subscription, const Ticket *tickets, int count)
{
	Ticket *sorted = palloc(count * sizeof(Ticket));
	Search search = {subscription, .locking = false};
	int wanted = 0;
	Owed **found;

	/* A reply often gets a message withdrawn before its ack, which would then search in vain. */
	for (int i = 0; i < count; i++)
		if (subscription->address == NULL || !address_is_withdrawn(&tickets[i].id))
			sorted[wanted++] = tickets[i];
	qsort(sorted, wanted, sizeof(Ticket), claim_compare_ids);
	wanted = (int) qunique(sorted, wanted, sizeof(Ticket), claim_compare_ids);

	/* The log first: a message only ever moves from there to aside. */
	found = find_in_log(ledger_load(subscription), sorted, wanted);
	for (int i = 0; i < wanted; i++)
	{
		if (found[i] == NULL)
			found[i] = find_aside(subscription, &sorted[i]);
		if (found[i])
			search.lanes[lane_of(found[i]->strand)] = LANE_OURS;
	}

	/* In ascending order, so that two acknowledgements cannot deadlock. */
	for (int lane = 0; lane < LANES; lane++)
		if (search.lanes[lane] == LANE_OURS)
			subscription_lock(subscription->id, lane + 1, true, true);

	begin_look(&search, false);
	for (int i = 0; i < wanted; i++)
	{
		Owed *owed = found[i];

		if (owed && (owed->is_aside || !ledger_is_owed(search.claim.ledger, &owed->message)))
			owed = find_aside(subscription, &(Ticket){owed->message.id, owed->message.seq});
		if (owed && search.lanes[lane_of(owed->strand)] == LANE_OURS)
			take(&search, owed);
	}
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
