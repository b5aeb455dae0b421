/*
 * cloudevent.c
 *		Reading an event in the JSON format of CloudEvents.
 *
 * Producers send more than the specification allows, and a refusal stops their
 * stream.  So whatever has one plain meaning is taken, and brought into the
 * stored form of attributes (log/attributes.c).  What a message has no field
 * for is kept as an attribute, so that it is forwarded as it came.
 */
#include "postgres.h"

#include <ctype.h>

#include "mb/pg_wchar.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "inbox/cloudevent.h"
#include "log/attributes.h"

/* Room for all that another database may publish, and for what is added on the way. */
#define MAX_ATTRIBUTE_BYTES 32768
#define MAX_MEMBERS 4096
#define MAX_NAME_BYTES 8192

/* The members that do not simply become attributes. */
typedef enum Member
{
	MEMBER_ID,
	MEMBER_SOURCE,
	MEMBER_TYPE,
	MEMBER_SPECVERSION,
	MEMBER_TIME,
	MEMBER_PARTITIONKEY,
	MEMBER_DATA,
	MEMBER_DATA_BASE64,
	MEMBER_DATACONTENTTYPE,
	MEMBER_SEQUENCE,
	MEMBER_DATACONTENTENCODING,

	/* Ours to set; a sender has them only from an event that it once received. */
	MEMBER_RECEIVED_ID,
	MEMBER_RECEIVED_SEQUENCE,
	MEMBER_RECEIVED_CONTENT_TYPE,
	MEMBER_RECEIVED_ENCODING,
	MEMBERS,
} Member;

#define LITERAL(string) {string, sizeof(string) - 1}

static const Slice member_names[] = {
	[MEMBER_ID] = LITERAL("id"),
	[MEMBER_SOURCE] = LITERAL("source"),
	[MEMBER_TYPE] = LITERAL("type"),
	[MEMBER_SPECVERSION] = LITERAL("specversion"),
	[MEMBER_TIME] = LITERAL("time"),
	[MEMBER_PARTITIONKEY] = LITERAL("partitionkey"),
	[MEMBER_DATA] = LITERAL("data"),
	[MEMBER_DATA_BASE64] = LITERAL("data_base64"),
	[MEMBER_DATACONTENTTYPE] = LITERAL("datacontenttype"),
	[MEMBER_SEQUENCE] = LITERAL("sequence"),
	[MEMBER_DATACONTENTENCODING] = LITERAL("datacontentencoding"),
	[MEMBER_RECEIVED_ID] = LITERAL(ATTRIBUTE_RECEIVED_ID),
	[MEMBER_RECEIVED_SEQUENCE] = LITERAL(ATTRIBUTE_RECEIVED_SEQUENCE),
	[MEMBER_RECEIVED_CONTENT_TYPE] = LITERAL(ATTRIBUTE_RECEIVED_CONTENT_TYPE),
	[MEMBER_RECEIVED_ENCODING] = LITERAL(ATTRIBUTE_RECEIVED_ENCODING),
};

typedef struct Reader
{
	JsonbValue members[MEMBERS]; /* jbvNull if absent */
	StringInfoData attributes;
	bool has_folded; /* only then can two names be equal */
	bool is_base64;	 /* the data is a string of encoded bytes */
} Reader;

#define refuse(...) ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), __VA_ARGS__)

static JsonbValue
string_value(Slice string)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {string.len, unconstify(char *, string.data)}};
}

/* To the letters and digits that CloudEvents allows in a name. */
static Slice
fold_name(Reader *reader, Slice name)
{
	char *folded;
	int len = 0;

	if (slice_is(name, "data_base64"))
		return name;
	folded = palloc(name.len);
	for (int i = 0; i < name.len; i++)
	{
		unsigned char c = pg_ascii_tolower((unsigned char) name.data[i]);

		if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'))
			folded[len++] = (char) c;
	}
	if (len == 0)
		refuse(errmsg("invalid attribute name \"%.*s\"", slice_excerpt(name)),
			   errhint("Name attributes with ASCII letters and digits, as in \"tenantid\"."));
	reader->has_folded |= !slice_equals(name, (Slice){folded, len});
	return (Slice){folded, len};
}

static void
refuse_twice(Slice name)
{
	refuse(errmsg("attribute \"%.*s\" is given twice", slice_excerpt(name)),
		   errhint("Names are folded to lower case, and keep only their letters and digits."));
}

static void
check_attribute_limit(bool within)
{
	if (!within)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("attributes are too large"),
				errdetail("The limit is %d bytes of JSON text, in %d attributes.",
						  MAX_ATTRIBUTE_BYTES, MAX_MEMBERS),
				errhint("Put large values in \"data\"."));
}

static void
add_attribute(Reader *reader, Slice name, JsonbValue *value)
{
	Slice content = json_value_text(value);

	if (reader->has_folded && attributes_find(slice_of_buffer(&reader->attributes), name).data)
		refuse_twice(name);
	check_attribute_limit((int64) name.len + content.len <= MAX_ATTRIBUTE_BYTES);
	attributes_write(&reader->attributes, name, value);
	check_attribute_limit(reader->attributes.len < MAX_ATTRIBUTE_BYTES);
}

static void
read_member(Reader *reader, Slice name, JsonbValue *value)
{
	for (int member = 0; member < MEMBERS; member++)
	{
		if (!slice_equals(name, member_names[member]))
			continue;
		if (reader->members[member].type != jbvNull)
			refuse_twice(name);
		reader->members[member] = *value;
		return;
	}
	add_attribute(reader, name, value);
}

static void
read_members(Reader *reader, JsonbValue *event)
{
	JsonbIterator *iterator;
	JsonbValue name;
	JsonbValue value;

	if (event->type != jbvBinary || !JsonContainerIsObject(event->val.binary.data))
		refuse(errmsg("an event must be a JSON object"),
			   errhint("Pass a CloudEvent in its JSON format, or an array of them."));
	check_attribute_limit(JsonContainerSize(event->val.binary.data) <= MAX_MEMBERS);

	iterator = JsonbIteratorInit(event->val.binary.data);
	(void) JsonbIteratorNext(&iterator, &name, false);
	while (JsonbIteratorNext(&iterator, &name, true) == WJB_KEY)
	{
		(void) JsonbIteratorNext(&iterator, &value, true);
		if (value.type != jbvNull)
			read_member(reader, fold_name(reader, json_value_text(&name)), &value);
	}
}

/* A number stands for its digits.  No data if the member is absent. */
static Slice
optional_text(Reader *reader, Member member, int max_bytes)
{
	JsonbValue *value = &reader->members[member];
	Slice content;

	if (value->type == jbvNull)
		return (Slice){0};
	content = json_value_text(value);
	if (value->type != jbvString && value->type != jbvNumeric)
		refuse(errmsg("attribute \"%s\" must be a string, not %.*s", member_names[member].data,
					  slice_excerpt(content)),
			   errhint("Pass a CloudEvent in its JSON format."));
	if (content.len > max_bytes)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("attribute \"%s\" is too long", member_names[member].data),
				errdetail("It has %d bytes, and the limit is %d.", content.len, max_bytes));
	return content;
}

static Slice
required_text(Reader *reader, Member member)
{
	Slice content = optional_text(reader, member, MAX_NAME_BYTES);

	if (content.len == 0)
		refuse(errmsg("attribute \"%s\" is %s", member_names[member].data,
					  content.data ? "empty" : "missing"),
			   errhint("A CloudEvent has \"specversion\", \"id\", \"source\" and \"type\"."));
	return content;
}

static void
check_version(Slice version)
{
	if (!slice_is(version, "1.0") && !slice_is(version, "0.3"))
		refuse(errmsg("unknown specversion \"%.*s\"", slice_excerpt(version)),
			   errhint("Send CloudEvents of version \"1.0\"."));
}

/* Step over text of this shape, in which 0 is any digit. */
static bool
take_shape(const char **text, const char *shape)
{
	const char *at = *text;

	for (; *shape; shape++, at++)
		if (*shape == '0' ? !isdigit((unsigned char) *at)
						  : pg_ascii_toupper((unsigned char) *at) != (unsigned char) *shape)
			return false;
	*text = at;
	return true;
}

/* Only RFC 3339 gets to timestamptz_in(), which would also take "now", and ask the settings. */
static TimestampTz
parse_time(Slice given)
{
	StringInfoData text;
	const char *at;
	bool valid;
	TimestampTz time;

	initStringInfo(&text);
	slice_append(&text, given);
	at = text.data;
	valid = take_shape(&at, "0000-00-00T00:00:00") || take_shape(&at, "0000-00-00 00:00:00");
	if (take_shape(&at, ".0"))
		at += strspn(at, "0123456789");

	if (*at == '\0' || pg_strcasecmp(at, "Z") == 0)
	{
		text.len = (int) (at - text.data);
		appendStringInfoString(&text, "+00");
	}
	else
		valid &= (take_shape(&at, "+00") || take_shape(&at, "-00")) &&
				 (take_shape(&at, ":00") || take_shape(&at, "00")) && *at == '\0';

	if (valid)
	{
		time = DatumGetTimestampTz(DirectFunctionCall3(timestamptz_in, CStringGetDatum(text.data),
													   InvalidOid, Int32GetDatum(-1)));
		if (time >= (date2j(1, 1, 1) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY &&
			time < (date2j(10000, 1, 1) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY)
			return time;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
			errmsg("invalid time \"%.*s\"", slice_excerpt(given)),
			errhint("Write it as in RFC 3339: \"2026-04-05T17:31:00Z\"."));
}

static Slice
write_payload(JsonbValue *data)
{
	StringInfoData out;

	initStringInfo(&out);
	json_write_jsonb(
		&out, data->type == jbvBinary ? data->val.binary.data : &JsonbValueToJsonb(data)->root, 0);
	json_check_limits(out.len, 0);
	return slice_of_buffer(&out);
}

/* Version 0.3 marks "data" as encoded, by an attribute that since means nothing. */
static Slice
find_encoded_data(Reader *reader, Slice version)
{
	Slice encoded = optional_text(reader, MEMBER_DATA_BASE64, JSON_MAX_BYTES);
	JsonbValue *encoding = &reader->members[MEMBER_DATACONTENTENCODING];

	if (encoded.data && reader->members[MEMBER_DATA].type != jbvNull)
		refuse(errmsg("an event cannot have both \"data\" and \"data_base64\""),
			   errhint("Leave one of them out."));
	if (encoding->type == jbvNull)
		return encoded;
	if (encoded.data == NULL && slice_is(version, "0.3") &&
		slice_is_in_any_case(json_value_text(encoding), "base64"))
		return optional_text(reader, MEMBER_DATA, JSON_MAX_BYTES);
	add_attribute(reader, member_names[MEMBER_DATACONTENTENCODING], encoding);
	return encoded;
}

static void
name_base64(void *arg)
{
	errcontext("the event's data in base64");
}

/* Some SDKs encode any bytes that they are given, JSON too. */
static void
read_base64(Reader *reader, Slice encoded, Slice content_type)
{
	ErrorContextCallback context = {error_context_stack, name_base64, NULL};
	JsonbValue *data = &reader->members[MEMBER_DATA];
	Slice bytes;

	error_context_stack = &context;
	bytes = slice_decode_base64(encoded);
	if (!json_is_media_type(content_type))
	{
		*data = string_value(encoded);
		reader->is_base64 = true;
	}
	else if (bytes.len == 0)
		data->type = jbvNull;
	else
	{
		char *json = pg_any_to_server(bytes.data, bytes.len, PG_UTF8);

		JsonbToJsonbValue(json_parse(json == bytes.data ? bytes : slice_of_cstring(json)), data);
	}
	error_context_stack = context.previous;
}

/* Would a UUID be written just like this? */
static bool
is_canonical_uuid(Slice id)
{
	char formatted[ID_TEXT_LEN];
	pg_uuid_t parsed;

	if (!id_is_formatted(id))
		return false;
	parsed = id_parse(id.data);
	id_format(&parsed, formatted);
	return slice_equals(id, (Slice){formatted, ID_TEXT_LEN});
}

/* A position in another database's log says nothing that the order in ours does not. */
static bool
is_log_position(Slice sequence)
{
	return sequence.len == MESSAGE_SEQUENCE_DIGITS && sequence.data[0] == '0';
}

static void
keep(Reader *reader, Member member, Slice content)
{
	JsonbValue value = string_value(content);

	add_attribute(reader, member_names[member], &value);
}

static Slice
finish_attributes(Reader *reader, Slice id, Slice content_type)
{
	Slice sequence = optional_text(reader, MEMBER_SEQUENCE, MAX_NAME_BYTES);

	if (!is_canonical_uuid(id))
		keep(reader, MEMBER_RECEIVED_ID, id);
	if (sequence.len > 0 && !is_log_position(sequence))
		keep(reader, MEMBER_RECEIVED_SEQUENCE, sequence);
	if (content_type.len > 0 && !slice_is(content_type, "application/json"))
		keep(reader, MEMBER_RECEIVED_CONTENT_TYPE, content_type);
	if (reader->is_base64)
		keep(reader, MEMBER_RECEIVED_ENCODING, slice_of_cstring("base64"));
	if (reader->attributes.len > 0)
		appendStringInfoChar(&reader->attributes, '}');
	return slice_of_buffer(&reader->attributes);
}

Slice
cloudevent_read(JsonbValue *event, TimestampTz now, Message *message)
{
	Reader reader = {0};
	Slice version;
	Slice id;
	Slice time;
	Slice content_type;
	Slice encoded;

	initStringInfo(&reader.attributes);
	read_members(&reader, event);
	version = required_text(&reader, MEMBER_SPECVERSION);
	check_version(version);
	id = required_text(&reader, MEMBER_ID);
	time = optional_text(&reader, MEMBER_TIME, MAX_NAME_BYTES);
	content_type = optional_text(&reader, MEMBER_DATACONTENTTYPE, MAX_NAME_BYTES);
	encoded = find_encoded_data(&reader, version);
	if (encoded.data)
		read_base64(&reader, encoded, content_type);

	*message = (Message){.origin = MESSAGE_RECEIVED};
	message->source = required_text(&reader, MEMBER_SOURCE);
	message->topic = required_text(&reader, MEMBER_TYPE);
	message_check_topic(message->topic);
	message->created_at = time.len > 0 ? parse_time(time) : now;
	message->key = optional_text(&reader, MEMBER_PARTITIONKEY, MESSAGE_MAX_KEY_BYTES);
	message->payload = write_payload(&reader.members[MEMBER_DATA]);
	message->attributes = finish_attributes(&reader, id, content_type);
	return id;
}
