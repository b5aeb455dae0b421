/*
 * run.c
 *		Running a saga's steps in the caller's own transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/subtransaction.h"
#include "saga/attempt.h"
#include "saga/intake.h"
#include "worker/invoke.h"

PG_FUNCTION_INFO_V1(saga_run);

typedef struct Attempt
{
	const Instance *instance;
	const SagaMove *move;
	TimestampTz now;
	Outcome outcome;
} Attempt;

static void
make_attempt(void *arg)
{
	Attempt *attempt = arg;

	attempt->outcome =
		attempt_make(attempt->instance, attempt->move, invoke_in_session, attempt->now);
}

static Outcome
attempt_in_subtransaction(const Instance *instance, const SagaMove *move, TimestampTz now)
{
	Attempt attempt = {.instance = instance, .move = move, .now = now};
	ErrorData *error = subtransaction_try(make_attempt, &attempt);

	if (error == NULL)
		return attempt.outcome;

	/* A cancel that is not the step's own timeout is meant for the caller. */
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED && GetCurrentTimestamp() < move->deadline)
		ReThrowError(error);
	return outcome_of_error(instance, move, error, now);
}

/*
 * A caller who may not make the attempt is no failure of the saga.  With less
 * than a routine's privileges, row security could make it succeed at nothing;
 * and whoever sends a command can read its token.
 */
static void
check_caller(const Definition *definition, const SagaMove *move)
{
	const Action *action = &definition->steps[move->step].actions[move->phase];
	const char *role = action->role ? action->role : definition->owner;

	if (action->role == NULL && action->command == NULL)
		return;
	if (!has_privs_of_role(GetUserId(), get_role_oid(role, true)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to run a step of role \"%s\"", role),
				errhint("Call saga.run() as that role, or leave the step to the executors."));
	if (action->role)
		routine_find(&action->routine, GetUserId());
}

static void
make_move(Instance *instance, const SagaMove *move, TimestampTz now)
{
	Outcome outcome;

	if (move->kind == MOVE_ATTEMPT)
	{
		check_caller(instance->definition, move);
		outcome = attempt_in_subtransaction(instance, move, now);
	}
	else
		outcome = outcome_of_clock(instance, move, now);

	now = GetCurrentTimestamp();
	intake_after_move(instance, &outcome, now);
	instance_write(instance, now, now);
}

/* False if the saga has halted or has to wait.  Only the first attempt may be a retry. */
static bool
step_once(const pg_uuid_t *id, bool *attempted)
{
	Instance *instance = instance_get(id);
	TimestampTz now;
	SagaMove move;

	if (saga_has_halted(instance->state.status) && mail_read(id, NULL, NULL, 1) == NIL)
		return false;

	instance = instance_lock(id);
	now = GetCurrentTimestamp();
	if (intake_run(instance, now))
	{
		instance_write(instance, now, now);
		return true;
	}

	move = instance_next_move(instance, now);
	if (move.kind == MOVE_NONE || move.kind == MOVE_WAIT ||
		(move.kind == MOVE_ATTEMPT && move.attempt > 1 && *attempted))
		return false;
	*attempted |= move.kind == MOVE_ATTEMPT;
	make_move(instance, &move, now);
	return true;
}

Datum
saga_run(PG_FUNCTION_ARGS)
{
	const pg_uuid_t *id = DatumGetUUIDP(arguments_require(fcinfo, 0, "id"));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga step", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool attempted = false;
	SagaStatus status;

	PreventCommandIfReadOnly("saga.run()");
	if (attempt_is_under_way(id))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot run a saga from one of its own steps"),
				errhint("Return from the step; the next one follows."));

	/* A violation of the caller's own must not pass for a step's refusal. */
	invoke_check_deferred();

	while (step_once(id, &attempted))
		MemoryContextReset(scratch);
	status = instance_get(id)->state.status;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	PG_RETURN_TEXT_P(cstring_to_text(instance_status_name(status)));
}
