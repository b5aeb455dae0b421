/*
 * unstick.c
 *		The ways out for a stuck saga.
 *
 * These make their transition at once, and not by mail: a stuck saga has no
 * step to wait for, and whoever is on call wants to see what came of it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "saga/intake.h"
#include "saga/result.h"

PG_FUNCTION_INFO_V1(saga_retry);
PG_FUNCTION_INFO_V1(saga_resolve);

static void
require_stuck(const Instance *instance)
{
	if (instance->state.status != SAGA_STUCK)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("saga instance %s is not stuck", instance_id_text(&instance->id)),
				errdetail("Its status is \"%s\".", instance_status_name(instance->state.status)),
				errhint("The view saga.history tells what has happened to it."));
}

static Instance *
lock_stuck(FunctionCallInfo fcinfo, TimestampTz now)
{
	const pg_uuid_t *id = DatumGetUUIDP(arguments_require(fcinfo, 0, "id"));
	Instance *instance;

	/* Asked first without the lock, so as not to wait for a running step. */
	require_stuck(instance_get(id));
	instance = instance_lock(id);

	/* A late reply knows better. */
	intake_run(instance, now);
	require_stuck(instance);
	return instance;
}

static Outcome
outcome_by_hand(const Instance *instance, EventKind kind, TimestampTz now)
{
	int step = instance_step(instance, now);

	return (Outcome){
		.kind = kind,
		.step = step,
		.phase = saga_phase_of(&instance->state.branches[step]),
		.began_at = now,
		.actor = GetUserNameFromId(GetOuterUserId(), false),
	};
}

static Datum
apply(Instance *instance, const Outcome *outcome, TimestampTz now)
{
	outcome_apply(instance, outcome, now);
	instance_write(instance, now, now);
	PG_RETURN_TEXT_P(cstring_to_text(instance_status_name(instance->state.status)));
}

Datum
saga_retry(PG_FUNCTION_ARGS)
{
	TimestampTz now = GetCurrentTimestamp();
	Instance *instance;
	Outcome outcome;

	PreventCommandIfReadOnly("saga.retry()");
	instance = lock_stuck(fcinfo, now);
	outcome = outcome_by_hand(instance, EVENT_RETRIED, now);
	return apply(instance, &outcome, now);
}

Datum
saga_resolve(PG_FUNCTION_ARGS)
{
	bool ok = DatumGetBool(arguments_require(fcinfo, 1, "ok"));
	char *note = history_clip(slice_of_text(DatumGetTextPP(arguments_require(fcinfo, 2, "note"))));
	Jsonb *data = result_argument(fcinfo, 3);
	TimestampTz now = GetCurrentTimestamp();
	Instance *instance;
	Outcome outcome;

	PreventCommandIfReadOnly("saga.resolve()");
	instance = lock_stuck(fcinfo, now);
	outcome = outcome_by_hand(instance, ok ? EVENT_CONFIRMED : EVENT_DENIED, now);
	outcome.result = data;
	outcome.error = ok ? NULL : note;
	outcome.detail = note;

	if (!outcome_fits(instance, &outcome))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot resolve the %s of step \"%s\" as failed",
					   history_phase_name(outcome.phase),
					   instance->definition->steps[outcome.step].name),
				errdetail("A compensation, or a step after the pivot, has to succeed."),
				errhint("Call saga.retry(), or do its work by hand and resolve it as ok."));
	return apply(instance, &outcome, now);
}
