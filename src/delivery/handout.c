/*
 * handout.c
 *		Which message a pull consumer means by an id.
 *
 * Consumers settle by id, but received events and adopted rows bring their own
 * ids, and can repeat one.  So a poll ends before an id that it already has, and
 * the session remembers the positions in its last poll of each subscription.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "delivery/handout.h"

typedef struct Handout
{
	int32 subscription;
	int count;
	Ticket tickets[FLEXIBLE_ARRAY_MEMBER]; /* by id */
} Handout;

static List *handouts; /* in TopMemoryContext */

static Handout *
find_handout(int32 subscription)
{
	ListCell *cell;

	foreach (cell, handouts)
		if (((Handout *) lfirst(cell))->subscription == subscription)
			return lfirst(cell);
	return NULL;
}

static int
compare_tickets(const void *left, const void *right)
{
	int order = claim_compare_ids(left, right);
	int64 a = ((const Ticket *) left)->seq;
	int64 b = ((const Ticket *) right)->seq;

	return order != 0 ? order : (a > b) - (a < b);
}

/* Drop the tickets from the first position that repeats an id onwards. */
static void
end_before_repeat(Handout *handout)
{
	Ticket *tickets = handout->tickets;
	int64 end = PG_INT64_MAX;
	int kept = 0;

	for (int i = 1; i < handout->count; i++)
		if (claim_compare_ids(&tickets[i - 1], &tickets[i]) == 0)
			end = Min(end, tickets[i].seq);
	for (int i = 0; i < handout->count; i++)
		if (tickets[i].seq < end)
			tickets[kept++] = tickets[i];
	handout->count = kept;
}

List *
handout_record(int32 subscription, List *owed)
{
	Handout *former = find_handout(subscription);
	MemoryContext caller;
	Handout *handout;

	if (owed == NIL)
		return NIL;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	handout = palloc(offsetof(Handout, tickets) + list_length(owed) * sizeof(Ticket));
	handout->subscription = subscription;
	handout->count = list_length(owed);
	for (int i = 0; i < handout->count; i++)
	{
		const Message *message = &((Owed *) list_nth(owed, i))->message;

		handout->tickets[i] = (Ticket){message->id, message->seq};
	}
	qsort(handout->tickets, handout->count, sizeof(Ticket), compare_tickets);
	end_before_repeat(handout);

	handouts = list_delete_ptr(lappend(handouts, handout), former);
	if (former)
		pfree(former);
	MemoryContextSwitchTo(caller);
	return list_truncate(owed, handout->count);
}

Ticket *
handout_tickets(int32 subscription, const pg_uuid_t *ids, int count)
{
	const Handout *handout = find_handout(subscription);
	Ticket *tickets = palloc0(count * sizeof(Ticket));

	for (int i = 0; i < count; i++)
	{
		const Ticket *known = NULL;

		tickets[i].id = ids[i];
		if (handout)
			known = bsearch(&tickets[i], handout->tickets, handout->count, sizeof(Ticket),
							claim_compare_ids);
		if (known)
			tickets[i].seq = known->seq;
	}
	return tickets;
}
