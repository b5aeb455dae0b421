/*
 * backlog.c
 *		Counting what the log still owes a subscription.
 *
 * When one subscription is behind, others tend to be: after an outage, or just
 * because progress past unwanted messages is saved lazily.  So that they need not
 * all read the same messages, a transaction keeps outlines of the blocks of
 * positions that it has read: how many messages there are of each topic.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "delivery/ledger.h"
#include "log/summary.h"

/* A backlog is counted this far, and estimated from there on. */
#define COUNT_MESSAGES 100000
#define COUNT_BYTES (INT64CONST(64) * 1024 * 1024)

#define BLOCK_POSITIONS 1024
#define BLOCK_BYTES (COUNT_BYTES / 16)
#define MAX_KEPT_BYTES ((Size) 16 * 1024 * 1024)

PG_FUNCTION_INFO_V1(outbox_backlog);

typedef struct Kind
{
	char name[1 + MESSAGE_MAX_TOPIC_BYTES + 1]; /* the origin's letter, and the topic */
	int len;
	int count;
} Kind;

typedef struct Outline
{
	int64 after; /* a multiple of BLOCK_POSITIONS */
	int64 bytes;
	List *kinds; /* NIL if the block had a hole, or was too large */
} Outline;

typedef struct Count
{
	int64 position;	 /* it is counted up to here */
	int64 ruled_out; /* unsettled positions that summaries spared us */
	int64 messages;
	int64 bytes;
	int64 owed;
	TimestampTz oldest; /* if any is owed */
} Count;

/* These last until the transaction ends. */
static MemoryContext kept;
static HTAB *outlines;

static void
forget_outlines(void *arg)
{
	kept = NULL;
}

static void
prepare_outlines(void)
{
	static MemoryContextCallback callback = {.func = forget_outlines};
	HASHCTL hash = {.keysize = sizeof(int64), .entrysize = sizeof(Outline)};

	if (kept && MemoryContextMemAllocated(kept, true) > MAX_KEPT_BYTES)
		MemoryContextDelete(kept);
	if (kept)
		return;
	hash.hcxt = AllocSetContextCreate(TopTransactionContext, "outbox_saga outlines",
									  ALLOCSET_DEFAULT_SIZES);
	outlines =
		hash_create("outbox_saga outlines", 128, &hash, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	kept = hash.hcxt;
	MemoryContextRegisterResetCallback(kept, &callback);
}

static Slice
topic_of(const Kind *kind)
{
	return (Slice){kind->name + 1, kind->len};
}

static Kind *
find_kind(HTAB *kinds, const Message *message)
{
	Kind wanted = {.name = {(char) message->origin},
				   .len = Min(message->topic.len, MESSAGE_MAX_TOPIC_BYTES)};
	Kind *kind;
	bool found;

	memcpy(wanted.name + 1, message->topic.data, wanted.len);
	kind = hash_search(kinds, wanted.name, HASH_ENTER, &found);
	if (!found)
		*kind = wanted;
	return kind;
}

static List *
keep_kinds(HTAB *kinds)
{
	MemoryContext caller = MemoryContextSwitchTo(kept);
	List *copies = NIL;
	HASH_SEQ_STATUS all;
	Kind *kind;

	hash_seq_init(&all, kinds);
	while ((kind = hash_seq_search(&all)) != NULL)
		copies = lappend(copies, memcpy(palloc(sizeof(Kind)), kind, sizeof(Kind)));
	MemoryContextSwitchTo(caller);
	return copies;
}

/* A block without a hole can gain no message, so its outline stays true. */
static void
draw_outline(Outline *outline)
{
	HASHCTL hash = {
		.keysize = offsetof(Kind, len), .entrysize = sizeof(Kind), .hcxt = CurrentMemoryContext};
	HTAB *kinds =
		hash_create("outbox_saga kinds", 64, &hash, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	LogScan *scan = scan_begin(outline->after, NULL);
	Kind *kind = NULL;
	Message message;

	scan->limit = outline->after + BLOCK_POSITIONS;
	while (outline->bytes <= BLOCK_BYTES && scan_next(scan, &message))
	{
		if (kind == NULL || kind->name[0] != (char) message.origin ||
			!slice_equals(topic_of(kind), message.topic))
			kind = find_kind(kinds, &message);
		kind->count++;
		outline->bytes += message.payload.len;
	}
	if (scan->position == scan->limit)
		outline->kinds = keep_kinds(kinds);
	scan_end(scan);
	hash_destroy(kinds);
}

static const Outline *
get_outline(int64 after)
{
	Outline *outline;
	bool found;

	prepare_outlines();
	outline = hash_search(outlines, &after, HASH_ENTER, &found);
	if (!found)
	{
		*outline = (Outline){.after = after};
		draw_outline(outline);
	}
	return outline;
}

/* Is the next block whole and unsettled, and do origin and topic decide what is owed of it? */
static bool
can_use_outline(const Ledger *ledger, int64 after, int64 end)
{
	const Subscription *subscription = ledger->subscription;

	return positions_count_missing(&ledger->progress, after + 1, end) == BLOCK_POSITIONS &&
		   subscription->address == NULL && subscription->former == NIL &&
		   subscription->filter.match.len == 0;
}

/* False if the block must be read instead, as it is for the time of the oldest message. */
static bool
count_by_outline(const Ledger *ledger, Count *count)
{
	const Outline *outline = get_outline(count->position);
	int64 owed = 0;
	ListCell *cell;

	foreach (cell, outline->kinds)
	{
		const Kind *kind = lfirst(cell);
		Message sample = {.origin = (MessageOrigin) kind->name[0], .topic = topic_of(kind)};

		if (subscription_wants(ledger->subscription, &sample))
			owed += kind->count;
	}
	if (outline->kinds == NIL || (owed > 0 && count->owed == 0))
		return false;
	count->position += BLOCK_POSITIONS;
	count->messages += BLOCK_POSITIONS;
	count->bytes += outline->bytes;
	count->owed += owed;
	return true;
}

static bool
is_enough(const Count *count)
{
	return count->messages > COUNT_MESSAGES || count->bytes > COUNT_BYTES;
}

static void
count_by_reading(const Ledger *ledger, LogScan *scan, int64 end, Count *count)
{
	Message message;

	if (scan->position < count->position)
		scan_seek(scan, count->position);
	scan->limit = end;
	while (!is_enough(count) && scan_next(scan, &message))
	{
		if (ledger_is_owed(ledger, &message) && count->owed++ == 0)
			count->oldest = message.committed_at;
		count->messages++;
		count->bytes += message.payload.len;
	}
	count->position = is_enough(count) ? scan->position : Max(scan->position, end);
}

/* Terms of which each message that it wants has one; NIL if there are none such. */
static List *
terms_of(const Subscription *subscription)
{
	if (subscription->address)
		return summary_term(slice_of_cstring(subscription->address));
	return subscription->former == NIL ? summary_terms_of_topics(subscription->filter.topics) : NIL;
}

static Count
count_backlog(const Ledger *ledger, List *terms, int64 head)
{
	LogScan *scan = ledger_scan(ledger);
	Count count = {.position = scan->position};
	int64 sifted = terms == NIL ? PG_INT64_MAX : 0;

	scan->skip_holes = true;
	while (count.position < head && !is_enough(&count))
	{
		int64 end;

		if (count.position >= sifted)
		{
			int64 after = count.position;

			count.position = summary_skip(terms, NULL, after, head, &sifted);
			count.ruled_out +=
				positions_count_missing(&ledger->progress, after + 1, count.position);
		}
		end = Min(count.position - count.position % BLOCK_POSITIONS + BLOCK_POSITIONS, head);
		if (!can_use_outline(ledger, count.position, end) || !count_by_outline(ledger, &count))
			count_by_reading(ledger, scan, end, &count);
	}
	scan_end(scan);
	return count;
}

/*
 * The unsettled positions in a range that no summary rules out, or slightly more: there
 * may be thousands of summaries, so a long run is taken to go on for another eighth.
 */
static int64
count_possible(const Positions *progress, List *terms, int64 position, int64 head)
{
	int64 possible = 0;
	int64 run = 0;

	while (position < head)
	{
		int64 through = head;
		int64 after = terms == NIL ? position : summary_skip(terms, NULL, position, head, &through);

		if (after > position)
			run = 0;
		position = Min(Max(through, after + run / 8), head);
		run += position - after;
		possible += positions_count_missing(progress, after + 1, position);
	}
	return possible;
}

/* What the rest of the log owes, if what is not ruled out of it is like the part that was read. */
static int64
estimate_rest(const Positions *progress, List *terms, const Count *count, int64 head)
{
	int64 seen =
		positions_count_missing(progress, positions_cursor(progress) + 1, count->position) -
		count->ruled_out;
	int64 rest = count_possible(progress, terms, count->position, head);

	return seen > 0 ? (int64) ((double) count->owed / (double) seen * (double) rest) : rest;
}

/* (subscription): its cursor, how many messages the log owes it, and the time of the oldest. */
Datum
outbox_backlog(PG_FUNCTION_ARGS)
{
	Subscription *subscription = subscription_get(PG_GETARG_INT32(0));
	int64 head = scan_head();
	int64 rest = 0;
	Ledger *ledger;
	List *terms;
	Count count;
	TupleDesc desc;

	if (subscription == NULL)
		PG_RETURN_NULL();
	ledger = ledger_load_as_of(subscription, GetActiveSnapshot());
	terms = terms_of(subscription);
	count = count_backlog(ledger, terms, head);
	if (count.position < head)
		rest = estimate_rest(&ledger->progress, terms, &count, head);

	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(
		BlessTupleDesc(desc),
		(Datum[]){Int64GetDatum(positions_cursor(&ledger->progress)),
				  Int64GetDatum(count.owed + rest), TimestampTzGetDatum(count.oldest)},
		(bool[]){false, false, count.owed == 0}));
}
