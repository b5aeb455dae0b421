/*
 * attempt.c
 *		One try at a local action or compensation.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"

#include "common/json.h"
#include "log/attributes.h"
#include "saga/attempt.h"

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

Outcome
attempt_make(const Instance *instance, const SagaMove *move, Invoker invoke, TimestampTz now)
{
	const Step *step = &instance->definition->steps[move->step];
	Datum data = JsonbPGetDatum(DatumGetJsonbP(instance->data));
	Attempt attempt = {current, instance, move};
	Jsonb *volatile result = NULL;
	char id[ID_TEXT_LEN];
	Lineage *previous;

	if (move->phase == PHASE_ACTION && step->only_if && !holds(step->only_if, data))
		return (Outcome){.kind = EVENT_SKIPPED, .began_at = now};
	if (instance->definition->plan.steps[move->step].work[move->phase] == WORK_NONE)
		return (Outcome){.kind = EVENT_SUCCEEDED, .began_at = now};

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
	return (Outcome){.kind = EVENT_SUCCEEDED, .began_at = now, .result = result};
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
	values[CURRENT_PHASE] = CStringGetTextDatum(outcome_phase_name(current->move->phase));
	values[CURRENT_ATTEMPT] = Int32GetDatum(current->move->attempt);
	rows_set_cstring(values, nulls, CURRENT_KEY, instance->key);
	rows_set_cstring(values, nulls, CURRENT_FAILED_STEP,
					 culprit == SAGA_NO_STEP ? NULL : steps[culprit].name);
	rows_set_cstring(values, nulls, CURRENT_ERROR, instance->cause);

	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
