/*
 * serve.c
 *		Running a participant's routines behind the barrier.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/query.h"
#include "common/rows.h"
#include "common/subtransaction.h"
#include "log/attributes.h"
#include "saga/barrier.h"
#include "worker/invoke.h"

PG_FUNCTION_INFO_V1(saga_serve);
PG_FUNCTION_INFO_V1(saga_execute);

enum
{
	SERVED_TYPE,
	SERVED_ROUTINE,
};

static const RoutineShape served_shape = {.argument = JSONBOID, .yields_json = true};

static CatalogName served = CATALOG_NAME("saga", "served");
static CatalogName served_by_type = CATALOG_NAME("saga", "served_pkey");

Datum
saga_serve(PG_FUNCTION_ARGS)
{
	Datum type = arguments_require(fcinfo, 0, "type");
	const char *typed = TextDatumGetCString(arguments_require(fcinfo, 1, "routine"));
	Oid types[] = {TEXTOID, TEXTOID, OIDOID};
	Datum values[] = {type, CStringGetTextDatum(routine_resolve(typed, served_shape)),
					  ObjectIdGetDatum(GetUserId())};

	barrier_command_check_type(TextDatumGetCString(type));
	(void) query_value("SELECT saga._serve($1, $2, $3)", lengthof(values), types, values);
	PG_RETURN_VOID();
}

/* Raises unless the caller may run it, since it must not get a stored reply either. */
static Routine
find_routine(const char *type)
{
	ScanKeyData key;
	Routine routine;
	RowScan *scan;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(type));
	scan = rows_scan(rows_open(&served, AccessShareLock), &served_by_type, NULL, 1, &key);
	if (!rows_next(scan))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("no routine serves command type \"%s\"", type),
				errhint("Name one with saga.serve()."));
	routine = routine_parse(rows_cstring(scan, SERVED_ROUTINE), served_shape);
	rows_end_and_close(scan);
	routine_find(&routine, GetUserId());
	return routine;
}

typedef struct Call
{
	const Routine *routine;
	const BarrierCommand *command;
	Jsonb *result;
} Call;

static void
call_routine(void *arg)
{
	Call *call = arg;
	Datum payload = JsonbPGetDatum(JsonbValueToJsonb(call->command->payload));

	call->result = invoke_in_session(call->routine, payload, call->command->expires_at);
}

static Jsonb *
run_and_record(const Routine *routine, const BarrierCommand *command)
{
	Call call = {routine, command, NULL};
	Lineage *previous;
	ErrorData *error;
	Jsonb *reply;

	/* A violation of the caller's own must not pass for the routine's refusal. */
	invoke_check_deferred();

	previous = attributes_inherit(command->lineage, command->cause);
	error = subtransaction_try(call_routine, &call);
	attributes_restore(previous);

	if (error && !invoke_is_refusal(error))
		ReThrowError(error);
	reply = error ? barrier_command_refusal(error->sqlerrcode, error->message ? error->message : "",
											error->detail)
				  : barrier_command_reply(true, call.result);
	barrier_record(command, error == NULL, reply);
	return reply;
}

Datum
saga_execute(PG_FUNCTION_ARGS)
{
	BarrierCommand command = barrier_command_parse(arguments_json(fcinfo, 0, "command"));
	Routine routine = find_routine(command.type);
	Jsonb *reply;

	PreventCommandIfReadOnly("saga.execute()");
	reply = barrier_admit(&command);
	PG_RETURN_JSONB_P(reply ? reply : run_and_record(&routine, &command));
}
