/*
 * standing.c
 *		How far a subscription has come, for those who watch or wait.
 */
#include "postgres.h"

#include "access/xact.h"
#include "funcapi.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "delivery/ledger.h"
#include "log/gate.h"
#include "log/summary.h"
#include "worker/wake.h"

/* A backlog is counted this far, and estimated from there on. */
#define COUNT_MESSAGES 100000
#define COUNT_BYTES (64 * 1024 * 1024)

PG_FUNCTION_INFO_V1(outbox_backlog);
PG_FUNCTION_INFO_V1(outbox_wait);
PG_FUNCTION_INFO_V1(outbox_is_owed);

static LogScan *
scan_from_cursor(const Ledger *ledger)
{
	const Subscription *subscription = ledger->subscription;
	LogScan *scan = ledger_scan(ledger);

	scan->skip_holes = true;
	if (subscription->address)
		scan->terms = summary_term(slice_of_cstring(subscription->address));
	else if (subscription->former == NIL)
		scan->terms = summary_terms_of_topics(subscription->filter.topics);
	return scan;
}

/* What the log still owes: (seq, messages, oldest). */
Datum
outbox_backlog(PG_FUNCTION_ARGS)
{
	Subscription *subscription = subscription_get(PG_GETARG_INT32(0));
	int64 head = scan_head();
	int64 owed = 0;
	int64 bytes = 0;
	int64 cursor;
	Datum values[3] = {0};
	bool nulls[3] = {false, false, true};
	Ledger *ledger;
	LogScan *scan;
	Message message;
	TupleDesc desc;

	if (subscription == NULL)
		PG_RETURN_NULL();
	ledger = ledger_load_as_of(subscription, GetActiveSnapshot());
	cursor = positions_cursor(&ledger->progress);
	scan = scan_from_cursor(ledger);
	for (int n = 0; scan_next(scan, &message); n++)
	{
		if (ledger_is_owed(ledger, &message) && owed++ == 0)
		{
			values[2] = TimestampTzGetDatum(message.committed_at);
			nulls[2] = false;
		}
		bytes += message.payload.len;
		if (n == COUNT_MESSAGES || bytes > COUNT_BYTES)
		{
			int64 seen = positions_count_missing(&ledger->progress, cursor + 1, message.seq);
			int64 rest = positions_count_missing(&ledger->progress, message.seq + 1, head);

			owed += seen > 0 ? (int64) ((double) owed / (double) seen * (double) rest) : rest;
			break;
		}
	}
	scan_end(scan);

	values[0] = Int64GetDatum(cursor);
	values[1] = Int64GetDatum(owed);
	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), values, nulls));
}

/* Whether the message at a position is owed; NULL if it is not for this subscription. */
Datum
outbox_is_owed(PG_FUNCTION_ARGS)
{
	Subscription *subscription = subscription_get(PG_GETARG_INT32(0));
	int64 seq = PG_GETARG_INT64(1);
	LogScan *scan = scan_begin(seq - 1, NULL);
	Message message;
	bool owed = false;

	fcinfo->isnull = !(subscription && scan_next(scan, &message) && message.seq == seq &&
					   subscription_wants(subscription, &message));
	if (!fcinfo->isnull)
		owed = ledger_is_owed(ledger_load_as_of(subscription, GetActiveSnapshot()), &message);
	scan_end(scan);
	return BoolGetDatum(owed);
}

typedef struct Waiter
{
	Datum name;
	int64 target;
	int64 checked; /* the log owes nothing up to here */
} Waiter;

static bool
has_caught_up(void *arg)
{
	Waiter *waiter = arg;
	Ledger *ledger = ledger_load(subscription_named(waiter->name));
	LogScan *scan = scan_from_cursor(ledger);
	Message message;
	int64 gap;
	bool owed;

	if (waiter->checked > scan->position)
		scan_seek(scan, waiter->checked);
	scan->limit = waiter->target;
	owed = ledger_next_owed(ledger, scan, &message, &gap);
	waiter->checked = owed ? message.seq - 1 : waiter->target;
	scan_end(scan);

	return !owed && ledger_lowest_held(ledger) > waiter->target;
}

Datum
outbox_wait(PG_FUNCTION_ARGS)
{
	Waiter waiter = {arguments_require(fcinfo, 0, "name"), scan_head(), .checked = 0};
	int64 timeout = backoff_duration(arguments_interval(fcinfo, 1, "timeout"));
	TimestampTz deadline = GetCurrentTimestamp() + timeout;

	/* A handler's work is committed asynchronously. */
	PG_RETURN_BOOL(wake_await(WAKE_DELIVERY, has_caught_up, &waiter, timeout) &&
				   gate_pass(Max(deadline - GetCurrentTimestamp(), SECONDS(1))));
}
