/*
 * barrier_command.c
 *		A saga's command as a participant receives it, and the reply to it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "log/attributes.h"
#include "log/message.h"
#include "saga/barrier_command.h"

/* A step and a token together have to fit an index entry. */
#define MAX_MEMBER_BYTES 1024

static int
hint_at_command(void)
{
	return errhint("Pass the whole CloudEvent that the saga sent, or to_jsonb() of a row of "
				   "outbox.poll().");
}

static JsonbValue *
require_member(JsonbContainer *object, const char *name)
{
	JsonbValue *value = getKeyJsonValueFromContainer(object, name, (int) strlen(name), NULL);

	if (value == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("command has no \"%s\"", name), hint_at_command());
	return value;
}

static char *
require_string(JsonbContainer *object, const char *name)
{
	JsonbValue *value = require_member(object, name);

	if (value->type != jbvString || value->val.string.len == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" of the command is empty or not a string", name), hint_at_command());
	if (value->val.string.len > MAX_MEMBER_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("\"%s\" of the command is too long", name),
				errdetail("It has %d bytes, and the limit is %d.", value->val.string.len,
						  MAX_MEMBER_BYTES),
				hint_at_command());
	return slice_to_cstring(json_value_text(value));
}

void
barrier_command_check_type(const char *type)
{
	const char *dot = strchr(type, '.');

	if (dot == NULL || dot == type || dot[1] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid command type \"%s\"", type),
				errhint("Write it as participant.command, such as \"kitchen.create_ticket\"."));
	message_check_topic(slice_of_cstring(type));
}

static void
name_member(void *name)
{
	errcontext("\"%s\" of the command", (const char *) name);
}

static Datum
convert_member(PGFunction input, const char *name, const char *value)
{
	ErrorContextCallback context = {error_context_stack, name_member, unconstify(char *, name)};
	Datum converted;

	error_context_stack = &context;
	converted = DirectFunctionCall3(input, CStringGetDatum(value), ObjectIdGetDatum(InvalidOid),
									Int32GetDatum(-1));
	error_context_stack = context.previous;
	return converted;
}

/* timestamptz_in() alone would take "tomorrow", or a time in the session's zone. */
static TimestampTz
parse_expiry(const char *value)
{
	const char *zone;
	int date_and_time = 0;

	(void) sscanf(value, "%*4[0-9]-%*2[0-9]-%*2[0-9]%*1[Tt ]%*2[0-9]:%*2[0-9]:%*[0-9.]%n",
				  &date_and_time);
	zone = value + date_and_time;
	if (date_and_time == 0 || (pg_strcasecmp(zone, "Z") != 0 && *zone != '+' && *zone != '-'))
		ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
				errmsg("invalid \"sagaexpires\" in the command: \"%s\"", value),
				errhint("Write it as in RFC 3339, such as 2030-01-31T12:00:00Z."));
	return DatumGetTimestampTz(convert_member(timestamptz_in, "sagaexpires", value));
}

static bool
parse_compensates(const char *phase)
{
	if (strcmp(phase, "action") != 0 && strcmp(phase, "compensation") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid \"sagaphase\" in the command: \"%s\"", phase),
				errhint("It is \"action\" or \"compensation\"."));
	return strcmp(phase, "compensation") == 0;
}

static JsonbValue
string_value(const char *string)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {(int) strlen(string), unconstify(char *, string)}};
}

static void
push_member(JsonbParseState **object, const char *name, JsonbValue value)
{
	JsonbValue key = string_value(name);

	pushJsonbValue(object, WJB_KEY, &key);
	pushJsonbValue(object, WJB_VALUE, &value);
}

static Jsonb *
end_object(JsonbParseState **object)
{
	return JsonbValueToJsonb(pushJsonbValue(object, WJB_END_OBJECT, NULL));
}

static Slice
parse_lineage(JsonbContainer *attributes)
{
	static const char *const names[] = {"traceparent", "tracestate", "correlationid"};
	JsonbParseState *object = NULL;

	pushJsonbValue(&object, WJB_BEGIN_OBJECT, NULL);
	for (size_t i = 0; i < lengthof(names); i++)
	{
		JsonbValue *value = json_member(attributes, names[i]);

		if (value)
			push_member(&object, names[i], *value);
	}
	return attributes_make(end_object(&object), false);
}

static JsonbContainer *
attributes_of_message(JsonbContainer *message)
{
	JsonbValue *attributes = require_member(message, "attributes");

	if (attributes->type != jbvBinary || !JsonContainerIsObject(attributes->val.binary.data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"attributes\" of the command is not an object"), hint_at_command());
	return attributes->val.binary.data;
}

BarrierCommand
barrier_command_parse(Jsonb *event)
{
	JsonbContainer *root = &event->root;
	bool is_message = json_member(root, "topic") && !json_member(root, "type");
	JsonbContainer *attributes;
	BarrierCommand command;
	const char *instance;

	if (!JB_ROOT_IS_OBJECT(event))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a command must be a JSON object"), hint_at_command());

	command.type = require_string(root, is_message ? "topic" : "type");
	barrier_command_check_type(command.type);

	attributes = is_message ? attributes_of_message(root) : root;
	instance = require_string(attributes, "sagaid");
	command.instance = *DatumGetUUIDP(convert_member(uuid_in, "sagaid", instance));
	command.step = require_string(attributes, "sagastep");
	command.compensates = parse_compensates(require_string(attributes, "sagaphase"));
	command.token = require_string(attributes, "sagatoken");
	command.expires_at = parse_expiry(require_string(attributes, "sagaexpires"));
	command.lineage = parse_lineage(attributes);

	command.payload = require_member(root, is_message ? "payload" : "data");
	command.cause =
		slice_of_cstring(json_member(root, "id") ? require_string(root, "id") : instance);
	return command;
}

Jsonb *
barrier_command_reply(bool ok, Jsonb *data)
{
	JsonbValue value = {.type = jbvNull};
	JsonbParseState *object = NULL;

	if (data && !JsonbExtractScalar(&data->root, &value))
		JsonbToJsonbValue(data, &value);
	pushJsonbValue(&object, WJB_BEGIN_OBJECT, NULL);
	push_member(&object, "ok", (JsonbValue){.type = jbvBool, .val.boolean = ok});
	push_member(&object, "data", value);
	return end_object(&object);
}

Jsonb *
barrier_command_refusal(int sqlstate, const char *error, const char *detail)
{
	JsonbParseState *object = NULL;

	pushJsonbValue(&object, WJB_BEGIN_OBJECT, NULL);
	push_member(&object, "sqlstate", string_value(unpack_sql_state(sqlstate)));
	push_member(&object, "error", string_value(error));
	if (detail)
		push_member(&object, "detail", string_value(detail));
	return barrier_command_reply(false, end_object(&object));
}
