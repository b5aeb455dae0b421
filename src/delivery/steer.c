/*
 * steer.c
 *		An operator's commands on a subscription's ledger.
 *
 * The SQL functions that call these have taken the subscription first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "delivery/ledger.h"
#include "delivery/progress.h"
#include "delivery/tally.h"
#include "log/position.h"
#include "worker/wake.h"

/* The most that one call of outbox_catch_up() reads. */
#define CATCH_UP_POSITIONS 200000

PG_FUNCTION_INFO_V1(outbox_redeliver);
PG_FUNCTION_INFO_V1(outbox_discard);
PG_FUNCTION_INFO_V1(outbox_discard_before);
PG_FUNCTION_INFO_V1(outbox_rewind);
PG_FUNCTION_INFO_V1(outbox_forget_ledger);
PG_FUNCTION_INFO_V1(outbox_catch_up);
PG_FUNCTION_INFO_V1(outbox_settled_through);
PG_FUNCTION_INFO_V1(outbox_start_now);

static Ledger *
ledger_argument(FunctionCallInfo fcinfo)
{
	return ledger_load_taken(PG_GETARG_INT32(0));
}

static bool
heads_strand(Ledger *ledger, int64 strand, int64 seq)
{
	const Hold *hold = ledger ? ledger_find_hold(ledger, strand) : NULL;

	return hold && hold->row.seq == seq;
}

/*
 * The ledger of the strand in which a message is aside, or NULL.  Of several
 * with the id, the operator means one that fails rather than one that waits.
 */
static Ledger *
find_aside(int32 subscription, const pg_uuid_t *id, int64 *strand, int64 *seq)
{
	RowScan *scan = aside_scan_id(subscription, id);
	Ledger *ledger = NULL;

	while (!heads_strand(ledger, *strand, *seq) && rows_next(scan))
	{
		*strand = aside_strand(scan);
		*seq = aside_seq(scan);
		ledger = ledger_load_strand(subscription, *strand);
	}
	rows_end_and_close(scan);
	return ledger;
}

static bool
redeliver_one(int32 subscription, const pg_uuid_t *id)
{
	int64 strand = 0;
	int64 seq = 0;
	Ledger *ledger = find_aside(subscription, id, &strand, &seq);

	if (!heads_strand(ledger, strand, seq))
		return false;
	ledger_start_afresh(ledger, strand, seq);
	return true;
}

static int64
redeliver_all(Ledger *ledger)
{
	RowScan *scan = aside_scan_holds(ledger->subscription->id, NULL);
	int64 count = 0;

	while (rows_next(scan))
	{
		HoldRow hold = aside_hold(scan);

		if (hold.attempts > 0)
		{
			ledger_start_afresh(ledger, hold.strand, hold.seq);
			count++;
		}
	}
	rows_end_and_close(scan);
	return count;
}

/* (subscription, id): start one failing message, or all, afresh.  Returns how many. */
Datum
outbox_redeliver(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(1))
		PG_RETURN_INT64(redeliver_all(ledger_argument(fcinfo)));
	PG_RETURN_INT64(redeliver_one(PG_GETARG_INT32(0), PG_GETARG_UUID_P(1)));
}

static bool
discard_from_log(Ledger *ledger, const pg_uuid_t *id)
{
	LogScan *scan = ledger_scan(ledger);
	bool found = false;
	Message message;
	int64 gap;

	scan->skip_holes = true;
	scan_look_for_id(scan, id);
	while (!found && ledger_next_owed(ledger, scan, &message, &gap))
		found = id_equals(&message.id, id);
	if (found)
		ledger_pass(ledger, message.seq, message.seq);
	scan_end(scan);
	ledger_save(ledger);
	return found;
}

/* (subscription, id): settle one message, wherever it is.  False if it was not owed. */
Datum
outbox_discard(PG_FUNCTION_ARGS)
{
	pg_uuid_t *id = PG_GETARG_UUID_P(1);
	int64 strand = 0;
	int64 seq = 0;
	Ledger *ledger = find_aside(PG_GETARG_INT32(0), id, &strand, &seq);

	if (ledger == NULL)
		PG_RETURN_BOOL(discard_from_log(ledger_argument(fcinfo), id));
	ledger_settle_aside(ledger, strand, seq);
	ledger_save(ledger);
	PG_RETURN_BOOL(true);
}

static int64
settle_aside_between(Ledger *ledger, int64 first, int64 last)
{
	RowScan *scan = aside_scan_all(ledger->subscription->id);
	int64 count = 0;

	while (rows_next(scan))
	{
		if (aside_seq(scan) >= first && aside_seq(scan) <= last)
		{
			ledger_settle_aside(ledger, aside_strand(scan), aside_seq(scan));
			count++;
		}
	}
	rows_end_and_close(scan);
	return count;
}

/*
 * (subscription, before): settle all that was committed before a time, and
 * return how many messages that was.  It stops at a hole, whose commit is yet
 * to come.
 */
Datum
outbox_discard_before(PG_FUNCTION_ARGS)
{
	Ledger *ledger = ledger_argument(fcinfo);
	TimestampTz before = PG_GETARG_TIMESTAMPTZ(1);
	LogScan *scan = ledger_scan(ledger);
	int64 last = scan_position_before(before);
	int64 floor = scan->ring.floor;
	int64 count = 0;
	Message message;
	RowScan *aside;
	int64 gap;

	scan->limit = last;
	while (ledger_next_owed(ledger, scan, &message, &gap))
		count++;
	ledger_pass(ledger, 0, Min(scan->position, last));
	scan_end(scan);

	/* For what has left the log, only the time of publishing is known. */
	count += settle_aside_between(ledger, floor + 1, last);
	aside = aside_scan_all(ledger->subscription->id);
	while (rows_next(aside))
	{
		if (aside_seq(aside) <= floor && aside_created_at(aside) < before)
		{
			ledger_settle_aside(ledger, aside_strand(aside), aside_seq(aside));
			count++;
		}
	}
	rows_end_and_close(aside);
	ledger_save(ledger);
	PG_RETURN_INT64(count);
}

/* (subscription, position): have the log owe all after it again, in order. */
Datum
outbox_rewind(PG_FUNCTION_ARGS)
{
	Ledger *ledger = ledger_argument(fcinfo);
	int64 position = PG_GETARG_INT64(1);

	settle_aside_between(ledger, position + 1, PG_INT64_MAX);
	ledger_save(ledger);

	progress_clear(ledger->subscription->id);
	CommandCounterIncrement();
	positions_drop_after(&ledger->progress, position);
	progress_save(ledger->subscription->id, &ledger->progress, 0);
	PG_RETURN_VOID();
}

Datum
outbox_forget_ledger(PG_FUNCTION_ARGS)
{
	Ledger *ledger = ledger_argument(fcinfo);

	settle_aside_between(ledger, 0, PG_INT64_MAX);
	ledger_save(ledger);
	progress_clear(ledger->subscription->id);
	tally_forget(ledger->subscription->id);
	PG_RETURN_VOID();
}

/*
 * (subscription, target): move the cursor towards a position, over messages that
 * the subscription does not want, and return it.  One that is paused or seldom
 * polled would otherwise pin the log for nothing.
 */
Datum
outbox_catch_up(PG_FUNCTION_ARGS)
{
	int32 id = PG_GETARG_INT32(0);
	int64 target = PG_GETARG_INT64(1);
	Subscription *subscription;
	Ledger *ledger;
	LogScan *scan;
	Message message;
	int64 gap;

	if (!subscription_lock(id, SUBSCRIPTION_WHOLE, false, false))
		PG_RETURN_INT64(0);
	if ((subscription = subscription_get(id)) == NULL)
		PG_RETURN_INT64(target);

	ledger = ledger_load(subscription);
	scan = ledger_scan(ledger);
	scan->limit = Min(target, scan->position + CATCH_UP_POSITIONS);
	ledger_pass(ledger, 0,
				ledger_next_owed(ledger, scan, &message, &gap) ? message.seq - 1 : scan->position);
	scan_end(scan);
	ledger_save(ledger);
	PG_RETURN_INT64(positions_cursor(&ledger->progress));
}

/* (subscription, cursor): the position up to which nothing is unsettled, aside or in the log. */
Datum
outbox_settled_through(PG_FUNCTION_ARGS)
{
	int64 held = ledger_lowest_held(ledger_argument(fcinfo));

	PG_RETURN_INT64(Min(PG_GETARG_INT64(1), held - 1));
}

/*
 * (subscription): have the log owe exactly what is not committed yet.  That
 * includes commits under way, whose positions are below some that are visible.
 */
Datum
outbox_start_now(PG_FUNCTION_ARGS)
{
	int32 id = PG_GETARG_INT32(0);
	int64 drawn = position_last_drawn();
	int under_way;
	Positions past;
	LogScan *scan;
	LogRow row;

	if (subscription_get(id) == NULL)
		PG_RETURN_VOID();

	/* There is no hole below what the relay has found durable. */
	(void) position_holders(&under_way);
	scan = scan_begin(under_way > 0 ? wake_get_durable() : drawn, NULL);
	scan->skip_holes = true;
	positions_init(&past);
	positions_add(&past, 0, scan->position);
	while (scan_next_row(scan, &row))
		positions_add(&past, row.first, row.last);
	scan_end(scan);

	progress_clear(id);
	CommandCounterIncrement();
	progress_save(id, &past, 0);
	PG_RETURN_VOID();
}
