/*
 * outcome.c
 *		Recording how a move went: the transition, its history, and what it announces.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "log/attributes.h"
#include "log/buffer.h"
#include "log/publish.h"
#include "saga/outcome.h"
#include "worker/invoke.h"
#include "worker/wake.h"

/* A message can quote a whole document, and is stored at every attempt. */
#define MAX_ERROR_BYTES 8192

enum
{
	HISTORY_INSTANCE,
	HISTORY_NUMBER,
	HISTORY_STARTED_AT,
	HISTORY_FINISHED_AT,
	HISTORY_POSITION,
	HISTORY_ATTEMPT,
	HISTORY_PHASE,
	HISTORY_OUTCOME,
	HISTORY_SQLSTATE,
	HISTORY_ERROR,
	HISTORY_DETAIL,
	HISTORY_RESULT,
	HISTORY_COLUMNS,
};

static CatalogName events = CATALOG_NAME("saga", "event");

static const char *const outcome_names[] = {
	[EVENT_SUCCEEDED] = "succeeded", [EVENT_SKIPPED] = "skipped",	  [EVENT_REFUSED] = "refused",
	[EVENT_FAULTED] = "faulted",	 [EVENT_TIMED_OUT] = "timed_out", [EVENT_EXPIRED] = "timed_out",
};

const char *
outcome_phase_name(SagaPhase phase)
{
	return phase == PHASE_ACTION ? "action" : "compensation";
}

static const char *
clip(const char *message)
{
	return pnstrdup(message, pg_mbcliplen(message, (int) strlen(message), MAX_ERROR_BYTES));
}

Outcome
outcome_of_error(const ErrorData *error, TimestampTz began_at)
{
	return (Outcome){
		.kind = invoke_is_refusal(error) ? EVENT_REFUSED : EVENT_FAULTED,
		.began_at = began_at,
		.error = clip(error->message ? error->message : ""),
		.detail = error->detail ? clip(error->detail) : NULL,
		.sqlstate = error->sqlerrcode,
	};
}

Outcome
outcome_of_timeout(const Instance *instance, const SagaMove *move, TimestampTz now)
{
	const char *what = move->kind == MOVE_EXPIRE	 ? "saga timed out at step \"%s\"%s%s"
					   : move->phase == PHASE_ACTION ? "step \"%s\" timed out%s%s"
													 : "compensation of step \"%s\" timed out%s%s";

	return (Outcome){
		.kind = move->kind == MOVE_EXPIRE ? EVENT_EXPIRED : EVENT_TIMED_OUT,
		.began_at = now,
		.error = psprintf(what, instance->definition->steps[move->step].name,
						  instance->error ? ": " : "", instance->error ? instance->error : ""),
	};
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
keep_result(Instance *instance, const SagaMove *move, Jsonb *result)
{
	const char *name = instance->definition->steps[move->step].result;

	if (name && move->phase == PHASE_ACTION)
		result = object_with(name, result);
	if (JB_ROOT_IS_OBJECT(result) && JB_ROOT_COUNT(result) > 0)
		instance->data = DirectFunctionCall2(jsonb_concat, instance->data, JsonbPGetDatum(result));
}

static void
add_to_history(Instance *instance, const SagaMove *move, const Outcome *outcome, TimestampTz now)
{
	Relation rel = rows_open(&events, RowExclusiveLock);
	Datum values[HISTORY_COLUMNS] = {
		[HISTORY_INSTANCE] = UUIDPGetDatum(&instance->id),
		[HISTORY_NUMBER] = Int64GetDatum(++instance->events),
		[HISTORY_STARTED_AT] = TimestampTzGetDatum(outcome->began_at),
		[HISTORY_FINISHED_AT] = TimestampTzGetDatum(now),
		[HISTORY_POSITION] = Int32GetDatum(move->step + 1),
		[HISTORY_ATTEMPT] = Int32GetDatum(move->attempt),
		[HISTORY_PHASE] = CStringGetTextDatum(outcome_phase_name(move->phase)),
		[HISTORY_OUTCOME] = CStringGetTextDatum(outcome_names[outcome->kind]),
		[HISTORY_RESULT] = JsonbPGetDatum(outcome->result),
	};
	bool nulls[HISTORY_COLUMNS] = {
		[HISTORY_ATTEMPT] = outcome->kind == EVENT_TIMED_OUT || outcome->kind == EVENT_EXPIRED,
		[HISTORY_RESULT] = outcome->result == NULL,
	};

	rows_set_cstring(values, nulls, HISTORY_SQLSTATE,
					 outcome->sqlstate ? unpack_sql_state(outcome->sqlstate) : NULL);
	rows_set_cstring(values, nulls, HISTORY_ERROR, outcome->error);
	rows_set_cstring(values, nulls, HISTORY_DETAIL, outcome->detail);
	rows_insert(rel, values, nulls);
	rows_close(rel);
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
	wake_announce_after_transaction();

	if (instance->state.status == SAGA_STUCK)
		ereport(LOG, errmsg("instance %s of saga \"%s\" is stuck", id, name),
				errhint("The view saga.instances has the reason."));
}

void
outcome_apply(Instance *instance, const SagaMove *move, const Outcome *outcome, TimestampTz now)
{
	const Definition *definition = instance->definition;
	SagaEvent event = {outcome->kind, move->step, move->phase, 0, outcome->began_at, now, 0};
	SagaEffects effects;

	if (outcome->error)
		event.pause =
			backoff_delay(&definition->steps[move->step].retry, move->attempt, backoff_dice());
	effects = saga_transition(&definition->plan, &instance->state, &event);
	add_to_history(instance, move, outcome, now);
	if (!effects.taken)
		return;

	instance->attempting = false;
	instance->error = effects.turned_back ? NULL : outcome->error;
	if (effects.turned_back)
		instance->cause = outcome->error;
	if (outcome->result)
		keep_result(instance, move, outcome->result);
	if (effects.halted)
		announce(instance);
}
