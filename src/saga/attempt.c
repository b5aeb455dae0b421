/*
 * attempt.c
 *		One try at an action or a compensation.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "log/attributes.h"
#include "saga/attempt.h"
#include "saga/command.h"
#include "saga/result.h"

PG_FUNCTION_INFO_V1(saga_current);

/* Attempts nest when a step calls saga.run(). */
typedef struct Attempt
{
	const struct Attempt *outer;
	const Instance *instance;
	const SagaMove *move;
} Attempt;

enum
{
	CURRENT_INSTANCE,
	CURRENT_NAME,
	CURRENT_KEY,
	CURRENT_STEP,
	CURRENT_PHASE,
	CURRENT_ATTEMPT,
	CURRENT_FAILED_STEP,
	CURRENT_ERROR,
	CURRENT_COLUMNS,
};

static const Attempt *current;

/* A predicate holds if it is true, and a path if it finds anything but false and null. */
static bool
holds(Datum condition, Datum data)
{
	Jsonb *found = DatumGetJsonbP(DirectFunctionCall4(
		jsonb_path_query_array_tz, data, condition,
		JsonbPGetDatum(json_parse(slice_of_cstring("{}"))), BoolGetDatum(false)));

	for (uint32 i = 0; i < JB_ROOT_COUNT(found); i++)
	{
		JsonbValue *item = getIthJsonbValueFromContainer(&found->root, i);

		if (item->type == jbvBool ? item->val.boolean : item->type != jbvNull)
			return true;
	}
	return false;
}

static Jsonb *
call_routine(const Instance *instance, const SagaMove *move, Invoker invoke, Datum data)
{
	const Step *step = &instance->definition->steps[move->step];
	Attempt attempt = {current, instance, move};
	Jsonb *volatile result = NULL;
	char id[ID_TEXT_LEN];
	Lineage *previous;

	id_format(&instance->id, id);
	previous = attributes_inherit(slice_of_cstring(instance->attributes), (Slice){id, sizeof(id)});
	current = &attempt;
	PG_TRY();
	{
		result = invoke(&step->actions[move->phase].routine, data, move->deadline);
	}
	PG_FINALLY();
	{
		current = attempt.outer;
		attributes_restore(previous);
	}
	PG_END_TRY();
	return result;
}

/* One that was never answered keeps its token, by which its participant may know it. */
static Token
choose_token(const Instance *instance, const Branch *branch)
{
	SentCommand sent;

	if (branch->command == 0)
		return token_generate(&instance->id, instance->events + 1);
	if (!history_find_command(&instance->id, branch->command, &sent))
		elog(ERROR, "command " INT64_FORMAT " is missing from the history", branch->command);
	return sent.token;
}

static void
send_command(const Instance *instance, const SagaMove *move, Jsonb *payload, Outcome *outcome)
{
	const Definition *definition = instance->definition;
	const Action *action = &definition->steps[move->step].actions[move->phase];
	const Branch *branch = &instance->state.branches[move->step];
	TimestampTz began_at = branch->attempts > 0 ? branch->began_at : outcome->began_at;
	Token *token = palloc(sizeof(Token));

	*token = choose_token(instance, branch);
	command_send(&(Command){
		.participant = action->participant,
		.name = action->command,
		.payload = payload ? payload : json_parse(slice_of_cstring("null")),
		.instance = instance->id,
		.step = definition->steps[move->step].name,
		.compensates = move->phase == PHASE_COMPENSATION,
		.token = token_format(token),
		.number = token->command,
		.sending = instance->events + 1,

		/* It expires when we stop waiting; for a pivot, the saga's deadline has no say in that. */
		.expires_at = move->step == definition->plan.pivot
						  ? began_at + definition->plan.steps[move->step].timeout
						  : move->deadline,
		.lineage = slice_of_cstring(instance->attributes),
	});
	outcome->command = token->command;
	outcome->secret = &token->secret;
	outcome->detail = psprintf("command %s.%s", action->participant, action->command);
}

Outcome
attempt_make(const Instance *instance, const SagaMove *move, Invoker invoke, TimestampTz now)
{
	const Step *step = &instance->definition->steps[move->step];
	const PlanStep *planned = &instance->definition->plan.steps[move->step];
	const Action *action = &step->actions[move->phase];
	Jsonb *data = DatumGetJsonbP(instance->data);
	Outcome outcome = outcome_of_move(EVENT_SKIPPED, move, now);

	if (step->only_if && outcome_fits(instance, &outcome) &&
		!holds(step->only_if, JsonbPGetDatum(data)))
		return outcome;
	if (action->role)
		data = call_routine(instance, move, invoke, JsonbPGetDatum(data));

	outcome.kind = EVENT_BEGUN;
	switch (planned->work[move->phase])
	{
		case WORK_NONE:
			outcome.kind = EVENT_SUCCEEDED;
			break;
		case WORK_LOCAL:
			outcome.kind = EVENT_SUCCEEDED;
			outcome.result = data ? result_check(data) : NULL;
			break;
		case WORK_REMOTE:
			send_command(instance, move, data, &outcome);
			break;
		case WORK_SIGNAL:
			outcome.detail = psprintf("for signal \"%s\"", action->signal);
			break;
		case WORK_TIMER:
			outcome.detail =
				psprintf("until %s", timestamptz_to_str(now + planned->sleep[move->phase]));
			break;
	}
	return outcome;
}

bool
attempt_is_under_way(const pg_uuid_t *id)
{
	for (const Attempt *attempt = current; attempt; attempt = attempt->outer)
		if (memcmp(&attempt->instance->id, id, UUID_LEN) == 0)
			return true;
	return false;
}

Datum
saga_current(PG_FUNCTION_ARGS)
{
	Datum values[CURRENT_COLUMNS];
	bool nulls[CURRENT_COLUMNS] = {0};
	const Instance *instance;
	const Step *steps;
	int culprit;
	TupleDesc columns;

	if (current == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("saga.current() was called outside a saga's step"),
				errhint("To test a step, start its saga and call saga.run()."));
	instance = current->instance;
	steps = instance->definition->steps;
	culprit = instance->state.culprit;

	values[CURRENT_INSTANCE] = UUIDPGetDatum(&instance->id);
	values[CURRENT_NAME] = CStringGetTextDatum(instance->definition->name);
	values[CURRENT_STEP] = CStringGetTextDatum(steps[current->move->step].name);
	values[CURRENT_PHASE] = CStringGetTextDatum(history_phase_name(current->move->phase));
	values[CURRENT_ATTEMPT] = Int32GetDatum(current->move->attempt);
	rows_set_cstring(values, nulls, CURRENT_KEY, instance->key);
	rows_set_cstring(values, nulls, CURRENT_FAILED_STEP,
					 culprit == SAGA_NO_STEP ? NULL : steps[culprit].name);
	rows_set_cstring(values, nulls, CURRENT_ERROR, instance->cause);

	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
