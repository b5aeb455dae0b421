/*
 * verify.c
 *		Checking the signature of a Standard Webhooks request.
 */
#include "postgres.h"

#include <math.h>
#include <time.h>

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/caller.h"
#include "common/json.h"
#include "common/signature.h"

PG_FUNCTION_INFO_V1(inbox_verify_text);
PG_FUNCTION_INFO_V1(inbox_verify_bytea);

/* Any time that PostgreSQL knows has fewer. */
#define MAX_TIMESTAMP_DIGITS 15

typedef enum VerifyArgument
{
	ARG_BODY,
	ARG_HEADERS,
	ARG_SECRET,
	ARG_TOLERANCE,
} VerifyArgument;

#define reject(...)                                                                                \
	ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION), __VA_ARGS__)

/* Some frameworks give each header as an array of its lines. */
static void
append_lines(StringInfo out, JsonbValue *value)
{
	if (value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data))
	{
		JsonbContainer *lines = value->val.binary.data;

		check_stack_depth();
		for (uint32 i = 0; i < JsonContainerSize(lines); i++)
			append_lines(out, getIthJsonbValueFromContainer(lines, i));
	}
	else if (value->type != jbvNull)
	{
		appendStringInfoChar(out, ' ');
		slice_append(out, json_value_text(value));
	}
}

static Slice
require_header(Jsonb *headers, const char *wanted)
{
	JsonbIterator *iterator = JsonbIteratorInit(&headers->root);
	StringInfoData content;
	JsonbValue name;
	JsonbValue value;

	initStringInfo(&content);
	(void) JsonbIteratorNext(&iterator, &name, false);
	while (JsonbIteratorNext(&iterator, &name, true) == WJB_KEY)
	{
		(void) JsonbIteratorNext(&iterator, &value, true);
		if (slice_is_in_any_case(json_value_text(&name), wanted))
			append_lines(&content, &value);
	}
	if (slice_trim(slice_of_buffer(&content)).len == 0)
		reject(errmsg("header \"%s\" is missing", wanted),
			   errhint("Pass the request's headers as a JSON object."));
	return slice_trim(slice_of_buffer(&content));
}

static void
check_age(Slice timestamp, float8 tolerance)
{
	char *digits = slice_to_cstring(timestamp);
	int64 age;

	if (timestamp.len > MAX_TIMESTAMP_DIGITS || digits[strspn(digits, "0123456789")] != '\0')
		reject(errmsg("invalid webhook-timestamp \"%.*s\"", slice_excerpt(timestamp)),
			   errhint("It is a whole number of seconds since 1970."));

	age = time(NULL) - strtoi64(digits, NULL, 10);
	if (fabs((float8) age) > tolerance)
		reject(errmsg("webhook-timestamp %s is too %s", digits, age > 0 ? "old" : "new"),
			   errdetail("It is %lld seconds off, and the tolerance is %.0f.", llabs(age),
						 floor(tolerance)),
			   errhint("The request is a replay, or a clock is wrong."));
}

static float8
read_tolerance(Datum interval)
{
	float8 seconds =
		DatumGetFloat8(DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"), interval));

	if (seconds < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"tolerance\" must not be negative"),
				errhint("It applies in both directions, as in '5 min'."));
	return seconds;
}

static void
check(FunctionCallInfo fcinfo, Slice body)
{
	Jsonb *headers = arguments_json(fcinfo, ARG_HEADERS, "headers");
	SignatureKeys keys =
		signature_parse_keys(TextDatumGetCString(arguments_require(fcinfo, ARG_SECRET, "secret")));
	float8 tolerance =
		read_tolerance(IntervalPGetDatum(arguments_interval(fcinfo, ARG_TOLERANCE, "tolerance")));
	Slice id;
	Slice timestamp;

	if (!JB_ROOT_IS_OBJECT(headers))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"headers\" must be a JSON object"),
				errhint("Write it like {\"webhook-id\": \"msg_1\", ...}."));
	id = slice_as_utf8(require_header(headers, "webhook-id"));
	timestamp = require_header(headers, "webhook-timestamp");
	check_age(timestamp, tolerance);

	if (!signature_holds(require_header(headers, "webhook-signature"), &keys, id, timestamp, body))
		reject(errmsg("no signature in webhook-signature matches"),
			   errhint("Check the secret, and pass the body exactly as it came: a cast to jsonb "
					   "changes it."));
}

/* Anyone who can send a request can make this fail, and the statement may hold the secret. */
static Datum
verify(FunctionCallInfo fcinfo, Slice body)
{
	ErrorContextCallback discretion = {error_context_stack, caller_keep_statement_out_of_log, NULL};

	error_context_stack = &discretion;
	check(fcinfo, body);
	error_context_stack = discretion.previous;
	PG_RETURN_BOOL(true);
}

static Slice
read_body(FunctionCallInfo fcinfo)
{
	return slice_of_text(PG_DETOAST_DATUM_PACKED(arguments_require(fcinfo, ARG_BODY, "body")));
}

Datum
inbox_verify_text(PG_FUNCTION_ARGS)
{
	return verify(fcinfo, slice_as_utf8(read_body(fcinfo)));
}

Datum
inbox_verify_bytea(PG_FUNCTION_ARGS)
{
	return verify(fcinfo, read_body(fcinfo));
}
