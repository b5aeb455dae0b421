/*
 * json.c
 *		Writing compact JSON text, which never holds a raw tab or line break.
 *
 * This is on the path of every publish.  JsonbToCString() goes through an
 * iterator and copies each string twice, which takes several times as long.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/json.h"

#define EVERY_BYTE(byte) (UINT64CONST(0x0101010101010101) * (byte))

/* Is any of these eight bytes a control character, a quote or a backslash? */
static inline bool
word_needs_escape(uint64 word)
{
	uint64 quotes = word ^ EVERY_BYTE('"');
	uint64 backslashes = word ^ EVERY_BYTE('\\');
	uint64 borrows =
		(word - EVERY_BYTE(' ')) | (quotes - EVERY_BYTE(1)) | (backslashes - EVERY_BYTE(1));

	return (borrows & ~word & EVERY_BYTE(0x80)) != 0;
}

/* The length of the leading run that needs no escape. */
static inline int
plain_length(const char *data, int len)
{
	int i = 0;

	for (uint64 word; i + 8 <= len; i += 8)
	{
		memcpy(&word, data + i, 8);
		if (word_needs_escape(word))
			break;
	}
	while (i < len && (unsigned char) data[i] >= ' ' && data[i] != '"' && data[i] != '\\')
		i++;
	return i;
}

static void
write_escape(StringInfo out, char c)
{
	static const char special[] = "\"\\\b\f\n\r\t";
	static const char letters[] = "\"\\bfnrt";
	const char *found = c ? strchr(special, c) : NULL;

	appendStringInfoCharMacro(out, '\\');
	if (found)
		appendStringInfoCharMacro(out, letters[found - special]);
	else
		appendStringInfo(out, "u%04x", c);
}

void
json_write_string(StringInfo out, Slice string)
{
	const char *data = string.data;
	int left = string.len;

	appendStringInfoCharMacro(out, '"');
	while (left > 0)
	{
		int plain = plain_length(data, left);

		appendBinaryStringInfoNT(out, data, plain);
		if (plain == left)
			break;
		write_escape(out, data[plain]);
		data += plain + 1;
		left -= plain + 1;
	}
	appendStringInfoCharMacro(out, '"');
}

void
json_check_limits(int64 bytes, int depth)
{
	if (unlikely(bytes > JSON_MAX_BYTES))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("payload is too large"),
				errdetail("The limit is %d MB of JSON text.", JSON_MAX_BYTES / (1024 * 1024)),
				errhint("Store the content in a table, and send a reference to it."));
	if (unlikely(depth > JSON_MAX_DEPTH))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("payload is nested too deeply"),
				errdetail("The limit is %d levels.", JSON_MAX_DEPTH),
				errhint("Flatten the payload, or send the nested part as a string."));
}

/* Write the child described by "entry", at *offset in "base", and step over it. */
static void
write_child(StringInfo out, JEntry entry, char *base, uint32 *offset, int depth)
{
	uint32 start = *offset;

	JBE_ADVANCE_OFFSET(*offset, entry);

	if (JBE_ISSTRING(entry))
	{
		json_check_limits((int64) out->len + (*offset - start), depth);
		json_write_string(out, (Slice){base + start, (int) (*offset - start)});
	}
	else if (JBE_ISNUMERIC(entry))
	{
		char *digits = DatumGetCString(
			DirectFunctionCall1(numeric_out, PointerGetDatum(base + INTALIGN(start))));

		appendStringInfoString(out, digits);
		pfree(digits);
		json_check_limits(out->len, depth);
	}
	else if (JBE_ISCONTAINER(entry))
		json_write_jsonb(out, (JsonbContainer *) (base + INTALIGN(start)), depth);
	else
		appendStringInfoString(out, JBE_ISNULL(entry)		 ? "null"
									: JBE_ISBOOL_TRUE(entry) ? "true"
															 : "false");
}

void
json_write_jsonb(StringInfo out, JsonbContainer *container, int depth)
{
	uint32 count = JsonContainerSize(container);
	bool is_object = JsonContainerIsObject(container);
	JEntry *values = container->children + (is_object ? count : 0);
	char *base = (char *) (values + count);
	uint32 key_offset = 0;
	uint32 value_offset = is_object ? getJsonbOffset(container, (int) count) : 0;

	if (JsonContainerIsScalar(container))
	{
		write_child(out, values[0], base, &value_offset, depth);
		return;
	}

	check_stack_depth();
	json_check_limits(out->len, ++depth);
	appendStringInfoCharMacro(out, is_object ? '{' : '[');
	for (uint32 i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i > 0)
			appendStringInfoCharMacro(out, ',');
		if (is_object)
		{
			write_child(out, container->children[i], base, &key_offset, depth);
			appendStringInfoCharMacro(out, ':');
		}
		write_child(out, values[i], base, &value_offset, depth);
	}
	appendStringInfoCharMacro(out, is_object ? '}' : ']');
}

Jsonb *
json_parse(Slice json)
{
	char *terminated = slice_to_cstring(json);
	Datum parsed = DirectFunctionCall1(jsonb_in, CStringGetDatum(terminated));

	pfree(terminated);
	return DatumGetJsonbP(parsed);
}

JsonbValue *
json_member(JsonbContainer *object, const char *name)
{
	JsonbValue *value;

	if (!JsonContainerIsObject(object))
		return NULL;
	value = getKeyJsonValueFromContainer(object, name, (int) strlen(name), NULL);
	return value && value->type != jbvNull ? value : NULL;
}

char *
json_member_text(JsonbContainer *object, const char *name)
{
	JsonbValue *value = json_member(object, name);

	return value ? slice_to_cstring(json_value_text(value)) : NULL;
}

Slice
json_value_text(JsonbValue *value)
{
	StringInfoData out;

	if (value->type == jbvString)
		return (Slice){value->val.string.val, value->val.string.len};
	initStringInfo(&out);
	json_write_jsonb(&out, &JsonbValueToJsonb(value)->root, 0);
	return slice_of_buffer(&out);
}

Slice
json_unquote(Slice json)
{
	JsonbValue string;

	if (json.len < 2 || json.data[0] != '"')
		return json;
	if (memchr(json.data, '\\', json.len) == NULL)
		return (Slice){json.data + 1, json.len - 2};
	JsonbExtractScalar(&json_parse(json)->root, &string);
	return json_value_text(&string);
}

bool
json_is_media_type(Slice content_type)
{
	char *type = content_type.data ? slice_to_cstring(content_type) : "";
	size_t len = strcspn(type, "; \t");

	return len >= 5 && (pg_strncasecmp(type + len - 5, "/json", 5) == 0 ||
						pg_strncasecmp(type + len - 5, "+json", 5) == 0);
}
