/*
 * handler.c
 *		Subscriptions whose messages go to a function, in an executor.
 *
 * An executor is a consumer like any other (claim.c), so a handler's writes and
 * the record that it ran commit together.  One transaction takes a batch of
 * messages, with no savepoints: an error undoes the batch, is charged to its
 * message in a new transaction, and the others are simply claimed again.
 */
#include "postgres.h"

#include <math.h>

#include "funcapi.h"
#include "utils/backend_status.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "common/arguments.h"
#include "delivery/claim.h"
#include "delivery/handler.h"
#include "destination/destination.h"
#include "log/attributes.h"
#include "worker/executor.h"
#include "worker/invoke.h"
#include "worker/wake.h"
#include "worker/worker.h"

/* A batch grows while the handler is quick, but holds its locks only about this long. */
#define BATCH_TIME MILLISECONDS(20)
#define MAX_BATCH 500

/* Batches take locks in an order that single messages would not.  After a deadlock, do without. */
#define SINGLY_FOR SECONDS(60)

#define LOCK_RETRY MILLISECONDS(20)

PG_FUNCTION_INFO_V1(outbox_resolve_handler);

/* A subscription that this executor serves. */
typedef struct Handler
{
	int32 id;
	TimestampTz due;
	int batch;
	TimestampTz singly_until;
} Handler;

/* How far a transaction had come, for when it fails. */
typedef struct Batch
{
	int calls;
	bool in_call;
	WorkerJob job; /* the last call */
} Batch;

static CatalogName message_type = CATALOG_NAME("outbox", "message");

static List *handlers; /* in TopMemoryContext */
static uint64 handlers_version;

static RoutineShape
handler_shape(void)
{
	return (RoutineShape){.argument = get_rel_type_id(catalog_relid(&message_type))};
}

Oid
handler_role(const Subscription *subscription)
{
	return routine_executor_role(destination_text(&subscription->options->root, "run_as"));
}

bool
handler_is_runnable(const Subscription *subscription)
{
	return subscription && subscription->mode == SUBSCRIPTION_HANDLER &&
		   !subscription->state.paused;
}

static void
survey(void)
{
	ListCell *cell;

	foreach (cell, subscription_list())
		if (handler_is_runnable(lfirst(cell)))
			wake_after_transaction(handler_role(lfirst(cell)), GetCurrentTimestamp());
}

static void
list_handlers(void)
{
	uint64 version = subscription_version();
	ListCell *cell;

	if (version == handlers_version)
		return;
	list_free_deep(handlers);
	handlers = NIL;
	foreach (cell, subscription_list())
	{
		Subscription *subscription = lfirst(cell);

		if (handler_is_runnable(subscription) && handler_role(subscription) == worker_role())
		{
			MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
			Handler *handler = palloc(sizeof(Handler));

			*handler = (Handler){subscription->id, .due = DT_NOBEGIN, .batch = 1};
			handlers = lappend(handlers, handler);
			MemoryContextSwitchTo(caller);
		}
	}
	handlers_version = version;
}

static void
call(const Routine *routine, const Message *message, TimestampTz deadline)
{
	TupleDesc desc = lookup_rowtype_tupdesc(routine->shape.argument, -1);
	Datum values[MESSAGE_COLUMNS];
	bool nulls[MESSAGE_COLUMNS];
	char id[ID_TEXT_LEN];
	Datum argument;

	message_columns(message, true, values, nulls);
	argument = HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));
	ReleaseTupleDesc(desc);

	attributes_inherit(message->attributes, attributes_event_id(message, id));
	invoke_in_executor(routine, argument, deadline);
	invoke_reset_between_calls();
}

static void
call_for_each(const Subscription *subscription, Claim *claim, Batch *batch)
{
	JsonbContainer *options = &subscription->options->root;
	Routine routine = routine_parse(destination_text(options, "routine"), handler_shape());
	int64 timeout = (int64) (USECS_PER_SEC * destination_number(options, "timeout", 0, INFINITY));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga handler", ALLOCSET_DEFAULT_SIZES);
	TimestampTz start = GetCurrentTimestamp();
	ListCell *cell;

	pgstat_report_activity(STATE_RUNNING, psprintf("handler %s", subscription->name));
	foreach (cell, claim->owed)
	{
		Owed *owed = lfirst(cell);
		TimestampTz now = GetCurrentTimestamp();
		MemoryContext caller;

		/* A message that has failed before will likely undo its batch again. */
		if (batch->calls > 0 && (now - start >= BATCH_TIME || owed->has_failed))
			break;

		batch->job =
			(WorkerJob){subscription->id, owed->message.id, owed->message.seq, now, now + timeout};
		batch->calls++;
		batch->in_call = true;
		worker_note_job(&batch->job);
		if (worker_is_stand_in())
			routine_report_unusable(destination_text(options, "run_as"));

		caller = MemoryContextSwitchTo(scratch);
		call(&routine, &owed->message, batch->job.deadline);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);

		worker_note_job(NULL);
		batch->in_call = false;
		claim_settle(claim, owed);
	}
}

/* Returns when to look again. */
static TimestampTz
run_batch(Handler *handler, Batch *batch)
{
	Subscription *subscription;
	Claim claim;

	if (!subscription_lock(handler->id, SUBSCRIPTION_WHOLE, false, false))
		return GetCurrentTimestamp() + LOCK_RETRY;
	subscription = subscription_get(handler->id);
	if (!handler_is_runnable(subscription) || handler_role(subscription) != worker_role())
		return DT_NOEND;

	claim = claim_next(subscription, handler->batch, wake_get_durable(), worker_count_at_post());
	if (claim.owed != NIL)
		call_for_each(subscription, &claim, batch);
	ledger_save(claim.ledger);
	return batch->calls > 0 ? DT_NOBEGIN : claim.again;
}

static void
record_failure(const WorkerJob *job, const char *error, bool excused)
{
	Failure failure = {.error = error, .began = job->began, .excused = excused};
	Subscription *subscription;

	worker_begin();
	subscription_lock(job->owner, SUBSCRIPTION_WHOLE, false, true);
	subscription = subscription_get(job->owner);
	if (subscription && subscription->mode == SUBSCRIPTION_HANDLER)
	{
		Claim claim = claim_by_ticket(subscription, &(Ticket){job->id, job->seq}, 1);

		if (claim.owed != NIL)
			claim_fail(&claim, linitial(claim.owed), &failure);
		ledger_save(claim.ledger);
		wake_after_transaction(worker_role(), GetCurrentTimestamp());
	}
	worker_commit();
}

static void
recover(Handler *handler, const Batch *batch, ErrorData *error)
{
	bool is_conflict = ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;

	worker_note_job(NULL);
	if (batch->calls == 0)
		ReThrowError(error);

	handler->due = DT_NOBEGIN;
	handler->batch = Max(batch->calls / 2, 1);
	if (is_conflict)
		handler->singly_until = GetCurrentTimestamp() + SINGLY_FOR;

	/* Otherwise it is not clear whose fault it was, and a smaller batch will tell. */
	if (batch->calls == 1 || (batch->in_call && !is_conflict))
		record_failure(
			&batch->job,
			psprintf("%s (SQLSTATE %s)", error->message, unpack_sql_state(error->sqlerrcode)),
			false);
}

static void
serve(Handler *handler)
{
	MemoryContext context = CurrentMemoryContext;
	Batch *batch = palloc0(sizeof(Batch));
	ErrorData *volatile error = NULL;

	if (GetCurrentTimestamp() < handler->singly_until)
		handler->batch = 1;

	PG_TRY();
	{
		worker_begin();
		handler->due = run_batch(handler, batch);
		worker_commit();
	}
	PG_CATCH();
	{
		error = worker_abort(context);
	}
	PG_END_TRY();

	invoke_reset_session();
	if (error)
		recover(handler, batch, error);
	else if (batch->calls > 0)
		handler->batch = Min(2 * batch->calls, MAX_BATCH);
	MemoryContextSwitchTo(context);
}

/* Being terminated by an administrator, or by a shutdown, is not held against a message. */
static void
record_casualty(void)
{
	WorkerJob job;
	TimestampTz died_at;

	if (worker_take_casualty(&job, &died_at))
	{
		record_failure(&job, "the executor was terminated during the call", died_at < job.deadline);
		worker_note_progress();
	}
}

static TimestampTz
run(TimestampTz rewind)
{
	MemoryContext context = CurrentMemoryContext;
	TimestampTz next = DT_NOEND;
	ListCell *cell;

	if (rewind != DT_NOEND)
	{
		record_casualty();
		worker_begin();
		list_handlers();
		worker_commit();
		MemoryContextSwitchTo(context);
	}
	foreach (cell, handlers)
	{
		Handler *handler = lfirst(cell);

		handler->due = Min(handler->due, rewind);
		if (handler->due <= GetCurrentTimestamp())
			serve(handler);
		next = Min(next, handler->due);
	}
	return next;
}

void
handler_init(void)
{
	static const JobSource source = {run, survey};

	executor_add_source(&source);
}

Datum
outbox_resolve_handler(PG_FUNCTION_ARGS)
{
	char *typed = TextDatumGetCString(arguments_require(fcinfo, 0, "function"));

	PG_RETURN_TEXT_P(cstring_to_text(routine_resolve(typed, handler_shape())));
}
