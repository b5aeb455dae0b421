/*
 * definition.c
 *		One version of a saga's steps, in memory.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/json.h"
#include "common/rows.h"
#include "saga/barrier_command.h"
#include "saga/definition.h"

PG_FUNCTION_INFO_V1(saga_call);
PG_FUNCTION_INFO_V1(saga_command);

enum
{
	ACTION_KIND,
	ACTION_ROUTINE,
	ACTION_PARTICIPANT,
	ACTION_COMMAND,
	ACTION_SIGNAL,
	ACTION_DURATION,
	ACTION_FIELDS,
};

enum
{
	DEFINITION_ID,
	DEFINITION_NAME,
	DEFINITION_VERSION,
	DEFINITION_TIMEOUT,
	DEFINITION_DEFINED_AT,
	DEFINITION_ROLE,
	DEFINITION_OWNER,
};

enum
{
	STEP_DEFINITION,
	STEP_POSITION,
	STEP_STAGE,
	STEP_NAME,
	STEP_ACTION,
	STEP_COMPENSATION,
	STEP_PIVOT,
	STEP_TIMEOUT,
	STEP_RETRY,
	STEP_ONLY_IF,
	STEP_RESULT,
};

typedef struct CacheKey
{
	int64 extension; /* ids start again when the extension is created anew */
	int64 id;
} CacheKey;

typedef struct CacheEntry
{
	CacheKey key;
	const Definition *definition;
} CacheEntry;

static CatalogName definitions = CATALOG_NAME("saga", "definition");
static CatalogName definitions_by_id = CATALOG_NAME("saga", "definition_pkey");
static CatalogName definitions_by_name = CATALOG_NAME("saga", "definition_by_name");
static CatalogName steps = CATALOG_NAME("saga", "definition_step");
static CatalogName steps_in_order = CATALOG_NAME("saga", "definition_step_pkey");

static const RoutineShape step_shape = {.argument = JSONBOID, .yields_json = true};

/* With no schedule of its own, only its timeout makes a step give up. */
static const Backoff default_retry = {SECONDS(1), SECONDS(300), SAGA_NEVER};

static int64
read_duration(RowScan *scan, int column)
{
	return rows_is_null(scan, column)
			   ? 0
			   : backoff_duration(DatumGetIntervalP(rows_value(scan, column)));
}

static SagaWork
read_action(RowScan *scan, int column, Action *action, int64_t *sleep)
{
	JsonbContainer *stored;
	const char *kind;
	const char *routine;

	if (rows_is_null(scan, column))
		return WORK_NONE;
	stored = &DatumGetJsonbP(rows_value(scan, column))->root;
	kind = json_member_text(stored, "kind");
	routine = json_member_text(stored, "routine");

	if (strcmp(kind, "sleep") == 0)
	{
		*sleep = backoff_duration(DatumGetIntervalP(
			DirectFunctionCall3(interval_in, CStringGetDatum(json_member_text(stored, "duration")),
								ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1))));
		return WORK_TIMER;
	}
	if (strcmp(kind, "expect") == 0)
	{
		action->signal = json_member_text(stored, "signal");
		return WORK_SIGNAL;
	}
	if (routine)
		action->routine = routine_parse(routine, step_shape);
	action->role = json_member_text(stored, "role");
	action->participant = json_member_text(stored, "participant");
	action->command = json_member_text(stored, "command");
	return strcmp(kind, "call") == 0 ? WORK_LOCAL : WORK_REMOTE;
}

static void
read_step(RowScan *scan, Step *step, PlanStep *planned)
{
	const char *only_if = rows_cstring(scan, STEP_ONLY_IF);

	*step = (Step){
		.name = rows_cstring(scan, STEP_NAME),
		.retry = rows_is_null(scan, STEP_RETRY) ? default_retry
												: backoff_from_datum(rows_value(scan, STEP_RETRY)),
		.only_if = only_if ? DirectFunctionCall1(jsonpath_in, CStringGetDatum(only_if)) : 0,
		.result = rows_cstring(scan, STEP_RESULT),
	};
	*planned = (PlanStep){
		.stage = DatumGetInt32(rows_value(scan, STEP_STAGE)),
		.timeout = read_duration(scan, STEP_TIMEOUT),
		.give_up_after = step->retry.give_up_after,
	};
	for (int phase = 0; phase < SAGA_PHASES; phase++)
		planned->work[phase] =
			read_action(scan, STEP_ACTION + phase, &step->actions[phase], &planned->sleep[phase]);
}

/* Backwards, so that the first row tells how many there are. */
static void
read_steps(Definition *definition, ScanKey by_id)
{
	Relation rel = rows_open(&steps, AccessShareLock);
	RowScan *scan = rows_scan(rel, &steps_in_order, NULL, 1, by_id);
	SagaPlan *plan = &definition->plan;

	plan->pivot = SAGA_NO_STEP;
	while (rows_previous(scan))
	{
		int i = DatumGetInt32(rows_value(scan, STEP_POSITION)) - 1;

		if (plan->nsteps == 0)
		{
			plan->nsteps = i + 1;
			plan->steps = palloc0(plan->nsteps * sizeof(PlanStep));
			definition->steps = palloc0(plan->nsteps * sizeof(Step));
		}
		read_step(scan, &definition->steps[i], &plan->steps[i]);
		for (int phase = 0; phase < SAGA_PHASES; phase++)
			definition->works |= 1 << plan->steps[i].work[phase];
		if (DatumGetBool(rows_value(scan, STEP_PIVOT)))
			plan->pivot = i;
	}
	rows_end_and_close(scan);
}

static Definition *
read_definition(int64 id)
{
	Definition *definition = palloc0(sizeof(Definition));
	Relation rel = rows_open(&definitions, AccessShareLock);
	ScanKeyData key;
	RowScan *scan;

	rows_key_int64(&key, 1, BTEqualStrategyNumber, id);
	scan = rows_scan(rel, &definitions_by_id, NULL, 1, &key);
	if (rows_next(scan))
	{
		definition->id = id;
		definition->name = rows_cstring(scan, DEFINITION_NAME);
		definition->timeout = read_duration(scan, DEFINITION_TIMEOUT);
		definition->role = rows_cstring(scan, DEFINITION_ROLE);
		definition->owner = rows_is_null(scan, DEFINITION_OWNER)
								? definition->role
								: rows_cstring(scan, DEFINITION_OWNER);
		read_steps(definition, &key);
	}
	rows_end_and_close(scan);
	return definition->plan.nsteps > 0 ? definition : NULL;
}

const Definition *
definition_get(int64 id)
{
	static HTAB *cache = NULL;
	CacheKey key = {catalog_extension(), id};
	CacheEntry *entry;
	MemoryContext context;
	MemoryContext caller;
	Definition *definition;

	if (cache == NULL)
		cache =
			hash_create("outbox_saga definitions", 16,
						&(HASHCTL){.keysize = sizeof(CacheKey), .entrysize = sizeof(CacheEntry)},
						HASH_ELEM | HASH_BLOBS);
	entry = hash_search(cache, &key, HASH_FIND, NULL);
	if (entry)
		return entry->definition;

	/* It goes with the caller's memory unless it is read to the end. */
	context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga definition", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	definition = read_definition(id);
	MemoryContextSwitchTo(caller);
	if (definition)
	{
		entry = hash_search(cache, &key, HASH_ENTER, NULL);
		entry->definition = definition;
		MemoryContextSetParent(context, CacheMemoryContext);
	}
	return definition;
}

const Definition *
definition_find(text *name)
{
	Relation rel = rows_open(&definitions, AccessShareLock);
	const Definition *definition = NULL;
	ScanKeyData key;
	RowScan *scan;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_TEXTEQ, PointerGetDatum(name));
	scan = rows_scan(rel, &definitions_by_name, NULL, 1, &key);
	if (rows_previous(scan))
		definition = definition_get(DatumGetInt64(rows_value(scan, DEFINITION_ID)));
	rows_end_and_close(scan);

	if (definition == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("saga \"%s\" is not defined", text_to_cstring(name)),
				errhint("Define it with saga.define(), or look up its name in saga.definitions."));
	return definition;
}

/* A saga.action from its first fields. */
static Datum
make_action(FunctionCallInfo fcinfo, const char *kind, const char *typed_routine,
			const char *participant, const char *command)
{
	Datum values[ACTION_FIELDS];
	bool nulls[ACTION_FIELDS] = {[ACTION_SIGNAL] = true, [ACTION_DURATION] = true};
	TupleDesc action;

	rows_set_cstring(values, nulls, ACTION_KIND, kind);
	rows_set_cstring(values, nulls, ACTION_ROUTINE,
					 typed_routine ? routine_resolve(typed_routine, step_shape) : NULL);
	rows_set_cstring(values, nulls, ACTION_PARTICIPANT, participant);
	rows_set_cstring(values, nulls, ACTION_COMMAND, command);
	get_call_result_type(fcinfo, NULL, &action);
	return HeapTupleGetDatum(heap_form_tuple(action, values, nulls));
}

Datum
saga_call(PG_FUNCTION_ARGS)
{
	return make_action(fcinfo, "call", TextDatumGetCString(arguments_require(fcinfo, 0, "routine")),
					   NULL, NULL);
}

Datum
saga_command(PG_FUNCTION_ARGS)
{
	const char *participant = TextDatumGetCString(arguments_require(fcinfo, 0, "participant"));
	const char *command = TextDatumGetCString(arguments_require(fcinfo, 1, "command"));

	barrier_command_check_type(psprintf("%s.%s", participant, command));
	return make_action(fcinfo, "command",
					   PG_ARGISNULL(2) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(2)), participant,
					   command);
}
