/*
 * departure.c
 *		Making sure that a subscription is owed nothing when it is removed.
 *
 * Others go on publishing until the removal commits, and may not be made to
 * wait.  So we look once more at pre-commit, which is where a transaction takes
 * its place in the order of commits.  A deferred trigger would not do: other
 * triggers run after it, and SET CONSTRAINTS can fire it at any time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "delivery/ledger.h"

PG_FUNCTION_INFO_V1(outbox_confirm_departure);

typedef struct Departure
{
	SubTransactionId made_in;
	Ledger *ledger;
	int64 checked; /* the log owes nothing up to here */
} Departure;

static List *departures; /* in TopTransactionContext */

static void
check(Departure *departure)
{
	Ledger *ledger = departure->ledger;
	LogScan *scan = scan_begin(departure->checked, NULL);
	Message message;
	int64 gap;
	bool owed =
		ledger_lowest_held(ledger) < PG_INT64_MAX || ledger_next_owed(ledger, scan, &message, &gap);

	/* A hole may be filled by the next look. */
	departure->checked = scan->position;
	scan->skip_holes = true;
	if (owed || ledger_next_owed(ledger, scan, &message, &gap))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("subscription \"%s\" has unsettled messages", ledger->subscription->name),
				errhint("Wait for them with outbox.wait(), or give them up with discard => true."));
	scan_end(scan);
}

static void
at_end_of_transaction(XactEvent event, void *arg)
{
	List *ending = departures;
	ListCell *cell;

	departures = NIL;
	if (ending == NIL)
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has called outbox.unsubscribe()"),
				errdetail("Messages published until COMMIT PREPARED would be lost."),
				errhint("Commit in one phase, or give them up with discard => true."));
	if (event == XACT_EVENT_PRE_COMMIT && OidIsValid(catalog_extension()))
		foreach (cell, ending)
			check(lfirst(cell));
}

/* Ids ascend, so those from the aborted one on are its own and its children's. */
static void
at_end_of_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						 void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && departures != NIL &&
		   ((Departure *) llast(departures))->made_in >= id)
		departures = list_delete_last(departures);
}

/* (subscription): raise if any message is unsettled, now or as this transaction commits. */
Datum
outbox_confirm_departure(PG_FUNCTION_ARGS)
{
	static bool registered;
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Departure *departure = palloc(sizeof(Departure));

	/* The callback registered last runs first, so before this transaction's messages are written.
	 */
	if (!registered)
	{
		RegisterXactCallback(at_end_of_transaction, NULL);
		RegisterSubXactCallback(at_end_of_subtransaction, NULL);
		registered = true;
	}
	departure->made_in = GetCurrentSubTransactionId();
	departure->ledger = ledger_load_taken(PG_GETARG_INT32(0));
	departure->checked = positions_cursor(&departure->ledger->progress);
	departures = lappend(departures, departure);
	MemoryContextSwitchTo(caller);

	check(departure);
	PG_RETURN_VOID();
}
