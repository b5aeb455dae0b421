/*
 * run.c
 *		Running a saga's steps in the caller's own transaction.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "saga/attempt.h"
#include "worker/invoke.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(saga_run);

/* Waits for an executor's step to end.  Locks nothing if the saga has halted. */
static Instance *
lock_instance(const pg_uuid_t *id)
{
	for (;;)
	{
		RowScan *scan = instance_require(id, RowExclusiveLock);
		Instance *instance = instance_read(scan);
		bool ours = saga_has_halted(instance->state.status);

		if (!ours)
		{
			/* The next step would miss what the earlier ones wrote. */
			if (IsolationUsesXactSnapshot() &&
				!table_tuple_satisfies_snapshot(scan->rel, scan->slot, GetTransactionSnapshot()))
				ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access due to a concurrent step of the saga"),
						errhint("The transaction might succeed if retried."));

			wake_after_transaction(routine_executor_role(instance->queued.role),
								   instance->queued.due);
			ours = rows_lock(scan);
		}
		rows_end_and_close(scan);
		if (ours)
			return instance;
	}
}

static Outcome
attempt_in_subtransaction(const Instance *instance, const SagaMove *move, TimestampTz now)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	Outcome *outcome = palloc(sizeof(Outcome));
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		*outcome = attempt_make(instance, move, invoke_in_session, now);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error == NULL)
		return *outcome;

	/* A cancel that is not the step's own timeout is meant for the caller. */
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED && GetCurrentTimestamp() < move->deadline)
		ReThrowError(error);
	return outcome_of_error(error, now);
}

static void
make_move(Instance *instance, const SagaMove *move, TimestampTz now)
{
	Outcome outcome;

	if (move->kind == MOVE_ATTEMPT)
	{
		/* A caller who may not run the step is no failure of the saga. */
		routine_find(&instance->definition->steps[move->step].actions[move->phase].routine,
					 GetUserId());
		outcome = attempt_in_subtransaction(instance, move, now);
	}
	else
		outcome = outcome_of_timeout(instance, move, now);

	now = GetCurrentTimestamp();
	outcome_apply(instance, move, &outcome, now);
	instance_write(instance, now, now);
}

Datum
saga_run(PG_FUNCTION_ARGS)
{
	const pg_uuid_t *id = DatumGetUUIDP(arguments_require(fcinfo, 0, "id"));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga step", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	SagaStatus status;

	PreventCommandIfReadOnly("saga.run()");
	if (attempt_is_under_way(id))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot run a saga from one of its own steps"),
				errhint("Return from the step; the next one follows."));

	/* A violation of the caller's own must not pass for a step's refusal. */
	invoke_check_deferred();

	/* Only the first move does not wait for its time, so each call is one more try. */
	for (bool first = true;; first = false)
	{
		Instance *instance = lock_instance(id);
		TimestampTz now = GetCurrentTimestamp();
		SagaMove move = instance_next_move(instance, now);

		status = instance->state.status;
		if (move.kind == MOVE_NONE || (!first && move.kind == MOVE_ATTEMPT && move.attempt > 1))
			break;
		make_move(instance, &move, now);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	PG_RETURN_TEXT_P(cstring_to_text(instance_status_name(status)));
}
