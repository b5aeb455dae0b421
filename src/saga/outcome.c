/*
 * outcome.c
 *		Applying what has happened to a saga: the transition, and all that follows from it.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "log/attributes.h"
#include "log/buffer.h"
#include "log/publish.h"
#include "saga/command.h"
#include "saga/lock.h"
#include "saga/outcome.h"
#include "worker/invoke.h"
#include "worker/wake.h"

static CatalogName ended = CATALOG_NAME("saga", "ended");

static const char *const verdicts[] = {
	[EVENT_SUCCEEDED] = "succeeded", [EVENT_SKIPPED] = "skipped",	[EVENT_REFUSED] = "refused",
	[EVENT_FAULTED] = "faulted",	 [EVENT_BEGUN] = "waiting",		[EVENT_TIMED_OUT] = "timed_out",
	[EVENT_CONFIRMED] = "resolved",	 [EVENT_DENIED] = "resolved",	[EVENT_ADMITTED] = "admitted",
	[EVENT_EXPIRED] = "timed_out",	 [EVENT_CANCELED] = "canceled", [EVENT_RETRIED] = "retried",
};

Outcome
outcome_of_move(EventKind kind, const SagaMove *move, TimestampTz began_at)
{
	return (Outcome){
		.kind = kind,
		.step = move->step,
		.phase = move->phase,
		.attempt = move->attempt,
		.began_at = began_at,
	};
}

Outcome
outcome_of_error(const Instance *instance, const SagaMove *move, const ErrorData *error,
				 TimestampTz began_at)
{
	/* A payload's routine cannot refuse for a command that is out already. */
	bool refused = invoke_is_refusal(error) && instance->state.branches[move->step].command == 0;
	Outcome outcome = outcome_of_move(refused ? EVENT_REFUSED : EVENT_FAULTED, move, began_at);

	outcome.error = history_clip(slice_of_cstring(error->message ? error->message : ""));
	outcome.detail = error->detail ? history_clip(slice_of_cstring(error->detail)) : NULL;
	outcome.sqlstate = error->sqlerrcode;
	return outcome;
}

/* What the step was held up by, or NULL. */
static const char *
explain_delay(const Instance *instance, const SagaMove *move)
{
	const Action *action = &instance->definition->steps[move->step].actions[move->phase];
	const char *error = history_last_error(instance, move->step, true);

	if (error)
		return error;
	if (instance->state.status == SAGA_QUEUED)
		return "its locks were not free";
	if (instance->state.branches[move->step].command != 0)
		return psprintf("no reply from participant \"%s\"", action->participant);
	return action->signal ? psprintf("no signal \"%s\"", action->signal) : NULL;
}

Outcome
outcome_of_clock(const Instance *instance, const SagaMove *move, TimestampTz now)
{
	const char *what = move->kind == MOVE_EXPIRE	 ? "saga timed out at step \"%s\"%s%s"
					   : move->phase == PHASE_ACTION ? "step \"%s\" timed out%s%s"
													 : "compensation of step \"%s\" timed out%s%s";
	const char *why;
	Outcome outcome;

	if (move->kind == MOVE_WAKE)
		return outcome_of_move(EVENT_SUCCEEDED, move,
							   instance->state.branches[move->step].began_at);

	why = explain_delay(instance, move);
	outcome =
		outcome_of_move(move->kind == MOVE_EXPIRE ? EVENT_EXPIRED : EVENT_TIMED_OUT, move, now);
	outcome.attempt = 0;
	outcome.error = psprintf(what, instance->definition->steps[move->step].name, why ? ": " : "",
							 why ? why : "");
	return outcome;
}

static Jsonb *
object_with(const char *name, Jsonb *content)
{
	JsonbParseState *state = NULL;
	JsonbValue key = {.type = jbvString};
	JsonbValue value;

	key.val.string.val = unconstify(char *, name);
	key.val.string.len = (int) strlen(name);
	JsonbToJsonbValue(content, &value);

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	pushJsonbValue(&state, WJB_KEY, &key);
	pushJsonbValue(&state, WJB_VALUE, &value);
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

static void
keep_result(Instance *instance, const Outcome *outcome)
{
	const char *name = instance->definition->steps[outcome->step].result;
	Jsonb *result = outcome->result;

	if (name && outcome->phase == PHASE_ACTION)
		result = object_with(name, result);
	if (JB_ROOT_IS_OBJECT(result) && JB_ROOT_COUNT(result) > 0)
		instance->data = DirectFunctionCall2(jsonb_concat, instance->data, JsonbPGetDatum(result));
}

static void
write_member(StringInfo out, const char *name, const char *value)
{
	appendStringInfoChar(out, out->len == 0 ? '{' : ',');
	json_write_string(out, slice_of_cstring(name));
	appendStringInfoChar(out, ':');
	if (value)
		json_write_string(out, slice_of_cstring(value));
	else
		appendStringInfoString(out, "null");
}

/* saga.erase() knows this message by the first two members of its payload. */
static void
announce(const Instance *instance)
{
	const char *name = instance->definition->name;
	const char *status = instance_status_name(instance->state.status);
	const char *error = instance->error ? instance->error : instance->cause;
	char id[ID_TEXT_LEN + 1] = {0};
	StringInfoData payload;
	Lineage *previous;
	Message message;

	id_format(&instance->id, id);
	initStringInfo(&payload);
	write_member(&payload, "id", id);
	write_member(&payload, "name", name);
	write_member(&payload, "key", instance->key);
	write_member(&payload, "status", status);
	write_member(&payload, "error", error);
	appendStringInfoChar(&payload, '}');

	previous = attributes_inherit(slice_of_cstring(instance->attributes), slice_of_cstring(id));
	message = publish_compose(slice_of_cstring(psprintf("saga.%s.%s", name, status)),
							  slice_of_cstring(instance->key ? instance->key : id),
							  slice_of_buffer(&payload), NULL);
	attributes_restore(previous);
	buffer_append(&message);
	wake_announce_after_transaction(wake_subject(&instance->id));

	if (instance->state.status == SAGA_STUCK)
		ereport(LOG, errmsg("instance %s of saga \"%s\" is stuck", id, name),
				errdetail("It is in database \"%s\".", get_database_name(MyDatabaseId)),
				errhint("The view saga.instances has the reason."));
}

static void
finish(const Instance *instance, TimestampTz now)
{
	Relation rel = rows_open(&ended, RowExclusiveLock);
	Datum values[] = {TimestampTzGetDatum(now), UUIDPGetDatum(&instance->id)};
	bool nulls[lengthof(values)] = {0};

	rows_insert(rel, values, nulls);
	rows_close(rel);
	if (instance->locks)
		lock_release(instance);

	/* A signal that came early and was never needed is still to go into the history. */
	if (definition_has_work(instance->definition, WORK_SIGNAL))
		instance_remind(instance, now);
}

/* The command that is being delivered for a branch, or 0. */
static int64
live_command(const Branch *branch)
{
	return saga_is_under_way(branch) ? branch->command : 0;
}

static void
withdraw_settled(const Instance *instance, const Branch *before)
{
	for (int i = 0; i < instance->definition->plan.nsteps; i++)
	{
		int64 number = live_command(&before[i]);

		/* Unless the first sending is still out, saga.retry() may have made another. */
		if (number != 0 && number != live_command(&instance->state.branches[i]) &&
			!command_withdraw(&instance->id, number))
			command_withdraw(&instance->id, history_last_sending(instance, i));
	}
}

static bool
is_failing(const Instance *instance)
{
	const Branch *branches = instance->state.branches;

	for (int i = 0; i < instance->definition->plan.nsteps; i++)
		if (branches[i].attempts > 0)
			return true;
	return false;
}

static void
update_error(Instance *instance, const Outcome *outcome, SagaEffects effects, TimestampTz now)
{
	if (effects.turned_back)
		instance->cause = outcome->error;

	/* In a parallel group, the latest failure need not be that of the stuck step. */
	if (instance->state.status == SAGA_STUCK)
		instance->error = history_last_error(instance, instance_step(instance, now), false);
	else if (!is_failing(instance))
		instance->error = NULL;
	else if (outcome->error && !effects.turned_back)
		instance->error = outcome->error;
}

static SagaEvent
event_of(const Outcome *outcome, TimestampTz now)
{
	return (SagaEvent){
		.kind = outcome->kind,
		.step = outcome->step,
		.phase = outcome->phase,
		.command = outcome->command,
		.began_at = outcome->began_at,
		.now = now,
	};
}

bool
outcome_fits(const Instance *instance, const Outcome *outcome)
{
	SagaEvent event = event_of(outcome, 0);

	return saga_accepts(&instance->definition->plan, &instance->state, &event);
}

void
outcome_apply(Instance *instance, const Outcome *outcome, TimestampTz now)
{
	const Definition *definition = instance->definition;
	SagaEvent event = event_of(outcome, now);
	bool was_queued = instance->state.status == SAGA_QUEUED;
	Branch *before = NULL;
	SagaEffects effects;

	if (definition_has_work(definition, WORK_REMOTE))
	{
		before = palloc(definition->plan.nsteps * sizeof(Branch));
		memcpy(before, instance->state.branches, definition->plan.nsteps * sizeof(Branch));
	}
	if (outcome->kind == EVENT_REFUSED || outcome->kind == EVENT_FAULTED)
		event.pause =
			backoff_delay(&definition->steps[outcome->step].retry,
						  instance->state.branches[outcome->step].attempts + 1, backoff_dice());

	effects = saga_transition(&definition->plan, &instance->state, &event);
	if (!effects.taken)
		elog(ERROR, "saga \"%s\" cannot take event %d", definition->name, (int) outcome->kind);
	history_append(instance, outcome, outcome->secret ? "sent" : verdicts[outcome->kind], now);

	instance->updated_at = now;
	instance->attempting = false;
	update_error(instance, outcome, effects, now);
	if (outcome->result && (outcome->kind == EVENT_SUCCEEDED || outcome->kind == EVENT_CONFIRMED))
		keep_result(instance, outcome);
	if (before)
		withdraw_settled(instance, before);
	if (effects.halted)
		announce(instance);
	if (effects.halted && saga_has_ended(instance->state.status))
		finish(instance, now);
	else if (was_queued && effects.turned_back)
		lock_release(instance); /* It will never take them, and must not hold up their lines. */
}
