/*
 * destination.c
 *		The kinds of destination that the relay serves.
 */
#include "postgres.h"

#include <math.h>

#include "executor/executor.h"
#include "utils/numeric.h"

#include "common/arguments.h"
#include "common/caller.h"
#include "common/json.h"
#include "destination/declarer.h"
#include "destination/destination.h"

PG_FUNCTION_INFO_V1(outbox_check_timeout);
PG_FUNCTION_INFO_V1(outbox_checked);
PG_FUNCTION_INFO_V1(outbox_refuse_destination);

/* HTTP's pump comes first: it also ends the name lookups that others go on from. */
static const DestinationKind *const kinds[] = {&http_destination, &notify_destination,
											   &postgres_destination, &kafka_destination,
											   &rabbitmq_destination};

Destination *
destination_open(const char *kind, Jsonb *options)
{
	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		if (strcmp(kinds[i]->name, kind) == 0)
		{
			Destination *destination = kinds[i]->open(&options->root);

			destination->kind = kinds[i];
			declarer_note(&options->root);
			return destination;
		}
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown kind of destination \"%s\"", kind),
			errhint("Make the destination with a function such as outbox.http()."));
}

TimestampTz
destination_pump(TimestampTz now)
{
	TimestampTz next = DT_NOEND;

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		TimestampTz again = kinds[i]->pump(now);

		next = Min(next, again);
	}
	return next;
}

char *
destination_text(JsonbContainer *options, const char *name)
{
	char *value = json_member_text(options, name);

	if (value == NULL)
		arguments_refuse_null(name);
	return value;
}

double
destination_number(JsonbContainer *options, const char *name, double min, double max)
{
	char *digits = destination_text(options, name);
	double value = DatumGetFloat8(DirectFunctionCall1(float8in, CStringGetDatum(digits)));

	if (!(value >= min && value <= max))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s is out of range for \"%s\"", digits, name),
				errhint("Give a value from %.10g to %.10g.", min, max));
	return value;
}

long
destination_timeout(JsonbContainer *options)
{
	double seconds = destination_number(options, "timeout", -INFINITY, INFINITY);

	if (seconds < 0.001 || seconds > SECS_PER_DAY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a timeout of %.10g seconds is out of range", seconds),
				errhint("Give a timeout from 1 ms to 1 day."));
	return (long) rint(1000 * seconds);
}

Datum
outbox_check_timeout(PG_FUNCTION_ARGS)
{
	destination_timeout(&DatumGetJsonbP(arguments_require(fcinfo, 0, "options"))->root);
	PG_RETURN_VOID();
}

/* The string is likely a URL or a conninfo, which may hold a secret, so it is not quoted. */
Datum
outbox_refuse_destination(PG_FUNCTION_ARGS)
{
	arguments_require(fcinfo, 0, "destination");
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("argument \"destination\" cannot be a string"),
			errhint("Wrap a URL in outbox.http(), or use outbox.postgres(), outbox.notify(), "
					"outbox.handler() or outbox.pull()."),
			errhidestmt(true), errhidecontext(true));
	PG_RETURN_VOID();
}

Datum
outbox_checked(PG_FUNCTION_ARGS)
{
	HeapTupleHeader destination = PG_GETARG_HEAPTUPLEHEADER(0);
	bool no_kind;
	bool no_options;
	Datum kind = GetAttributeByName(destination, "kind", &no_kind);
	Datum options = GetAttributeByName(destination, "options", &no_options);
	ErrorContextCallback discretion = {error_context_stack, caller_keep_statement_out_of_log, NULL};
	Destination *opened;

	error_context_stack = &discretion;
	opened = destination_open(no_kind || no_options ? "" : TextDatumGetCString(kind),
							  no_options ? NULL : DatumGetJsonbP(options));
	if (opened->kind->check)
		opened->kind->check(opened);
	error_context_stack = discretion.previous;
	return PG_GETARG_DATUM(0);
}
