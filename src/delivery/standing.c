/*
 * standing.c
 *		How far a subscription has come, for those who watch or wait.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "delivery/ledger.h"
#include "log/gate.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(outbox_wait);
PG_FUNCTION_INFO_V1(outbox_is_owed);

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
	LogScan *scan = ledger_scan(ledger);
	Message message;
	int64 gap;
	bool owed;

	if (waiter->checked > scan->position)
		scan_seek(scan, waiter->checked);
	scan->skip_holes = true;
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
