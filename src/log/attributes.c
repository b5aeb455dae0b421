/*
 * attributes.c
 *		A message's CloudEvents extension attributes.
 *
 * They are stored as a flat, compact JSON object whose names are [a-z0-9]+ and
 * whose values are strings, booleans and 32-bit integers, which is all that
 * CloudEvents allows.  So the relay can paste them into an envelope, and search
 * them, without a parser.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/string.h"
#include "utils/memutils.h"

#include "common/json.h"
#include "common/settings.h"
#include "log/attributes.h"

#define MAX_BYTES 16384

PG_FUNCTION_INFO_V1(outbox_attributes);

/* Each is JSON text, or has no data. */
struct Lineage
{
	Slice traceparent;
	Slice tracestate;
	Slice correlation;
	Slice causation;
};

static Lineage *lineage;

/* The envelope's own members, and the marks of a saga's command. */
static const char *const reserved_names[] = {
	"id",			"source",	"specversion", "type",	   "time",		"data", "datacontenttype",
	"partitionkey", "sequence", "sagaid",	   "sagastep", "sagaphase",
};

static void
forget_lineage(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		lineage = NULL;
}

void
attributes_init(void)
{
	RegisterXactCallback(forget_lineage, NULL);
}

bool
attributes_next(Slice *attributes, Slice *name, Slice *value)
{
	const char *end = attributes->data + attributes->len;
	const char *at;
	bool in_string = false;

	/* What is left is {"name":value... or ,"name":value... or the closing brace. */
	if (attributes->len <= 2)
		return false;
	name->data = at = attributes->data + 2;
	while (at < end - 2 && *at != '"')
		at++;
	name->len = (int) (at - name->data);

	value->data = at += 2;
	for (; at < end && (in_string || (*at != ',' && *at != '}')); at++)
	{
		if (*at == '"')
			in_string = !in_string;
		else if (*at == '\\' && at + 1 < end)
			at++;
	}
	value->len = (int) (at - value->data);
	*attributes = (Slice){at, (int) (end - at)};
	return true;
}

Slice
attributes_find(Slice attributes, Slice name)
{
	Slice found;
	Slice value;

	while (attributes_next(&attributes, &found, &value))
		if (slice_equals(found, name))
			return value;
	return (Slice){0};
}

Slice
attributes_text(Slice attributes, const char *name)
{
	return json_unquote(attributes_find(attributes, slice_of_cstring(name)));
}

Slice
attributes_event_id(const Message *message, char space[ID_TEXT_LEN])
{
	if (message->origin == MESSAGE_RECEIVED)
	{
		Slice id = attributes_text(message->attributes, ATTRIBUTE_RECEIVED_ID);

		if (id.data)
			return id;
	}
	id_format(&message->id, space);
	return (Slice){space, ID_TEXT_LEN};
}

static Slice
check_name(Slice given)
{
	char *name = slice_to_cstring(given);

	for (char *c = name; *c; c++)
		*c = (char) pg_ascii_tolower((unsigned char) *c);

	if (given.len == 0 || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789")] != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid attribute name \"%.*s\"", given.len, given.data),
				errhint("CloudEvents allows only ASCII letters and digits, as in \"tenantid\"."));
	for (size_t i = 0; i < lengthof(reserved_names); i++)
		if (strcmp(name, reserved_names[i]) == 0)
			ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
					errmsg("attribute name \"%s\" is reserved", name),
					errhint("Choose another name, or put the value in the payload."));
	return (Slice){name, given.len};
}

static void
begin_member(StringInfo out, Slice name)
{
	appendStringInfoChar(out, out->len == 0 ? '{' : ',');
	json_write_string(out, name);
	appendStringInfoChar(out, ':');
}

static bool
is_int32(Slice digits)
{
	char *end;

	errno = 0;
	(void) strtoint(slice_to_cstring(digits), &end, 10);
	return errno == 0 && *end == '\0';
}

void
attributes_write(StringInfo out, Slice name, JsonbValue *value)
{
	Slice content = json_value_text(value);

	begin_member(out, name);
	if (value->type == jbvBool || (value->type == jbvNumeric && is_int32(content)))
		slice_append(out, content);
	else
		json_write_string(out, content);
}

static void
write_given(StringInfo out, Slice name, JsonbValue *value)
{
	if (value->type == jbvBinary)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("attribute \"%s\" is an object or an array", name.data),
				errhint("Give a string, a number or a boolean, or put the value in the payload."));
	if (attributes_find(slice_of_buffer(out), name).data)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("attribute \"%s\" is given twice", name.data),
				errhint("Attribute names are folded to lower case."));

	attributes_write(out, name, value);
}

static void
check_size(int64 bytes)
{
	if (bytes > MAX_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("attributes are too large"),
				errdetail("The limit is %d bytes of JSON text.", MAX_BYTES),
				errhint("Put large values in the payload."));
}

static void
write_all_given(StringInfo out, Jsonb *given)
{
	JsonbIterator *iterator;
	JsonbValue name;
	JsonbValue value;

	if (!JB_ROOT_IS_OBJECT(given))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("attributes must be a JSON object"),
				errhint("Write them like {\"tenant\": \"acme\"}."));

	iterator = JsonbIteratorInit(&given->root);
	(void) JsonbIteratorNext(&iterator, &name, false);
	while (JsonbIteratorNext(&iterator, &name, true) == WJB_KEY)
	{
		(void) JsonbIteratorNext(&iterator, &value, true);
		check_size(name.val.string.len + (value.type == jbvString ? value.val.string.len : 0));
		if (value.type != jbvNull)
			write_given(out, check_name(json_value_text(&name)), &value);
		check_size(out->len);
	}
}

/* Add an attribute that is not there yet, from a setting or else from the lineage. */
static void
write_default(StringInfo out, const char *name, const char *setting, Slice inherited)
{
	bool is_set = setting && setting[0] != '\0';

	if ((!is_set && inherited.data == NULL) ||
		attributes_find(slice_of_buffer(out), slice_of_cstring(name)).data)
		return;
	begin_member(out, slice_of_cstring(name));
	if (is_set)
		json_write_string(out, slice_of_cstring(setting));
	else
		slice_append(out, inherited);
}

Slice
attributes_make(Jsonb *given, bool in_context)
{
	static const Lineage none;
	const Lineage *from = lineage ? lineage : &none;
	StringInfoData out;

	in_context &= lineage || settings_traceparent[0] || settings_correlation_id[0];
	if (given == NULL && !in_context)
		return (Slice){0};

	initStringInfo(&out);
	if (given)
		write_all_given(&out, given);
	if (in_context)
	{
		write_default(&out, "traceparent", settings_traceparent, from->traceparent);
		write_default(&out, "tracestate", NULL, from->tracestate);
		write_default(&out, "correlationid", settings_correlation_id, from->correlation);
		write_default(&out, "causationid", NULL, from->causation);
	}
	if (out.len > 0)
		appendStringInfoChar(&out, '}');
	return slice_of_buffer(&out);
}

static Slice
keep_for_transaction(Slice slice)
{
	if (slice.len == 0)
		return (Slice){0};
	return (Slice){
		memcpy(MemoryContextAlloc(TopTransactionContext, slice.len), slice.data, slice.len),
		slice.len};
}

Lineage *
attributes_inherit(Slice attributes, Slice cause)
{
	Slice kept = keep_for_transaction(attributes);
	Lineage *previous = lineage;
	Lineage *next = MemoryContextAlloc(TopTransactionContext, sizeof(Lineage));
	StringInfoData quoted;

	initStringInfo(&quoted);
	json_write_string(&quoted, cause);
	*next = (Lineage){
		.traceparent = attributes_find(kept, slice_of_cstring("traceparent")),
		.tracestate = attributes_find(kept, slice_of_cstring("tracestate")),
		.correlation = attributes_find(kept, slice_of_cstring("correlationid")),
		.causation = keep_for_transaction(slice_of_buffer(&quoted)),
	};
	pfree(quoted.data);

	/* A conversation that has no name yet takes that of its first cause. */
	if (next->correlation.data == NULL)
		next->correlation = next->causation;

	lineage = next;
	return previous;
}

void
attributes_restore(Lineage *previous)
{
	lineage = previous;
}

Datum
outbox_attributes(PG_FUNCTION_ARGS)
{
	Slice stored = attributes_make(PG_GETARG_JSONB_P(0), false);

	if (stored.len == 0)
		PG_RETURN_NULL();
	return slice_to_text(stored);
}
