/*
 * message.c
 *		A message in memory, and the line of text in which it is stored.
 *
 * The stored format: eight fields separated by tabs, and a line feed.
 *
 *		origin		a letter, followed by the address if there is one
 *		id			a UUID
 *		created_at	microseconds since 2000-01-01 UTC
 *		source
 *		topic
 *		key			\N if there is none
 *		attributes	a JSON object, or nothing
 *		payload		JSON
 *
 * In the address, source, topic and key, a backslash, tab and line feed are
 * written \\, \t and \n.  Compact JSON needs no escapes.  No server encoding has
 * any of these bytes inside a character.
 */
#include "postgres.h"

#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "log/message.h"

#define NO_KEY "\\N"

/* Room for the origin, the id, the time, the separators and NO_KEY. */
#define FIXED_BYTES (1 + ID_TEXT_LEN + MAXINT8LEN + 8 + 2)

PG_FUNCTION_INFO_V1(outbox_parse);
PG_FUNCTION_INFO_V1(outbox_erase_lines);

void
message_check_topic(Slice topic)
{
	bool blank = true;

	if (topic.len > MESSAGE_MAX_TOPIC_BYTES)
		ereport(
			ERROR, errcode(ERRCODE_NAME_TOO_LONG),
			errmsg("topic \"%.*s...\" is too long", pg_mbcliplen(topic.data, topic.len, 40),
				   topic.data),
			errdetail("It has %d bytes, and the limit is %d.", topic.len, MESSAGE_MAX_TOPIC_BYTES),
			errhint("Name the kind of event in the topic, and put the rest in the payload."));

	for (int i = 0; i < topic.len; i++)
	{
		if ((unsigned char) topic.data[i] < ' ' || topic.data[i] == '\x7f')
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("topic has a control character after \"%.*s\"", i, topic.data),
					errhint("Use printable characters, as in \"order.created\"."));
		blank &= topic.data[i] == ' ';
	}
	if (blank)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("topic must not be empty"),
				errhint("Name the kind of event, as in \"order.created\"."));
}

static char *
put_escaped(char *out, Slice field)
{
	for (int i = 0; i < field.len; i++)
	{
		char c = field.data[i];

		if (unlikely(c == '\\' || c == '\t' || c == '\n'))
		{
			*out++ = '\\';
			c = c == '\t' ? 't' : c == '\n' ? 'n' : c;
		}
		*out++ = c;
	}
	*out++ = '\t';
	return out;
}

static char *
put_raw(char *out, Slice field, char terminator)
{
	if (field.len > 0)
		memcpy(out, field.data, field.len);
	out[field.len] = terminator;
	return out + field.len + 1;
}

/* Nothing can fail once the room is there, so "out" never holds half a line. */
void
message_write(StringInfo out, const Message *message)
{
	Size escapable =
		(Size) message->address.len + message->source.len + message->topic.len + message->key.len;
	char *end;

	enlargeStringInfo(out,
					  (int) Min(message_size(message) + escapable + FIXED_BYTES, PG_INT32_MAX));
	end = out->data + out->len;

	*end++ = (char) message->origin;
	end = put_escaped(end, message->address);
	id_format(&message->id, end);
	end += ID_TEXT_LEN;
	*end++ = '\t';
	end += pg_lltoa(message->created_at, end);
	*end++ = '\t';
	end = put_escaped(end, message->source);
	end = put_escaped(end, message->topic);
	end = message->key.data ? put_escaped(end, message->key)
							: put_raw(end, slice_of_cstring(NO_KEY), '\t');
	end = put_raw(end, message->attributes, '\t');
	end = put_raw(end, message->payload, '\n');

	*end = '\0';
	out->len = (int) (end - out->data);
}

text *
message_to_text(const Message *message)
{
	StringInfoData line;

	initStringInfo(&line);
	line.len = VARHDRSZ;
	message_write(&line, message);
	SET_VARSIZE(line.data, line.len);
	return (text *) line.data;
}

#define report_malformed()                                                                         \
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("stored message is malformed"))

static Slice
take_until(Slice *rest, char terminator)
{
	const char *end = memchr(rest->data, terminator, rest->len);
	Slice taken;

	if (end == NULL)
		report_malformed();
	taken = (Slice){rest->data, (int) (end - rest->data)};
	rest->data = end + 1;
	rest->len -= taken.len + 1;
	return taken;
}

static Slice
unescape(Slice field)
{
	char *plain;
	int len = 0;

	if (likely(memchr(field.data, '\\', field.len) == NULL))
		return field;

	plain = palloc(field.len);
	for (int i = 0; i < field.len; i++)
	{
		char c = field.data[i];

		if (c == '\\' && ++i < field.len)
			c = field.data[i] == 't' ? '\t' : field.data[i] == 'n' ? '\n' : field.data[i];
		plain[len++] = c;
	}
	return (Slice){plain, len};
}

void
message_parse(Slice *lines, Message *message)
{
	Slice origin = take_until(lines, '\t');
	Slice id = take_until(lines, '\t');
	Slice key;

	if (origin.len == 0 || id.len != ID_TEXT_LEN)
		report_malformed();
	message->seq = 0;
	message->origin = (MessageOrigin) origin.data[0];
	message->address = unescape((Slice){origin.data + 1, origin.len - 1});
	message->id = id_parse(id.data);
	message->created_at = strtoi64(take_until(lines, '\t').data, NULL, 10);
	message->source = unescape(take_until(lines, '\t'));
	message->topic = unescape(take_until(lines, '\t'));
	key = take_until(lines, '\t');
	message->key = slice_equals(key, slice_of_cstring(NO_KEY)) ? (Slice){0} : unescape(key);
	message->attributes = take_until(lines, '\t');
	message->payload = take_until(lines, '\n');
}

void
message_skip(Slice *lines)
{
	take_until(lines, '\n');
}

Slice
message_clue(Slice value, bool any_case)
{
	Slice longest = {value.data, 0};
	int start = 0;

	for (int i = 0; i < value.len; i++)
	{
		unsigned char c = value.data[i];

		if (c < ' ' || c == '"' || c == '\\' ||
			(any_case && pg_ascii_tolower(c) != pg_ascii_toupper(c)))
			start = i + 1;
		else if (i + 1 - start > longest.len)
			longest = (Slice){value.data + start, i + 1 - start};
	}
	return longest;
}

Size
message_size(const Message *message)
{
	return (Size) message->address.len + message->source.len + message->topic.len +
		   message->key.len + message->attributes.len + message->payload.len;
}

void
message_copy(Message *to, const Message *from, char *space)
{
	Slice *fields[] = {&to->address, &to->source,	  &to->topic,
					   &to->key,	 &to->attributes, &to->payload};

	*to = *from;
	for (size_t i = 0; i < lengthof(fields); i++)
	{
		if (fields[i]->data)
			fields[i]->data = memcpy(space, fields[i]->data, fields[i]->len);
		space += fields[i]->len;
	}
}

static Datum
json_column(Slice json, bool as_jsonb)
{
	return as_jsonb ? JsonbPGetDatum(json_parse(json)) : slice_to_text(json);
}

void
message_columns(const Message *message, bool as_jsonb, Datum *values, bool *nulls)
{
	memset(nulls, false, MESSAGE_COLUMNS * sizeof(bool));
	nulls[MESSAGE_SEQ] = message->seq == 0;
	nulls[MESSAGE_KEY] = message->key.data == NULL;
	nulls[MESSAGE_ATTRIBUTES] = message->attributes.len == 0;

	values[MESSAGE_SEQ] = Int64GetDatum(message->seq);
	values[MESSAGE_ID] = id_to_datum(message->id);
	values[MESSAGE_SOURCE] = slice_to_text(message->source);
	values[MESSAGE_TOPIC] = slice_to_text(message->topic);
	values[MESSAGE_KEY] = nulls[MESSAGE_KEY] ? 0 : slice_to_text(message->key);
	values[MESSAGE_PAYLOAD] = json_column(message->payload, as_jsonb);
	values[MESSAGE_ATTRIBUTES] =
		nulls[MESSAGE_ATTRIBUTES] ? 0 : json_column(message->attributes, as_jsonb);
	values[MESSAGE_CREATED_AT] = TimestampTzGetDatum(message->created_at);
}

Datum
outbox_parse(PG_FUNCTION_ARGS)
{
	Slice line = slice_of_text(PG_GETARG_TEXT_PP(0));
	Datum values[MESSAGE_COLUMNS];
	bool nulls[MESSAGE_COLUMNS];
	Message message;
	TupleDesc desc;

	get_call_result_type(fcinfo, NULL, &desc);
	message_parse(&line, &message);
	message_columns(&message, true, values, nulls);
	return HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));
}

/* (lines, key): the lines with that key's messages blanked, or NULL if none has content. */
Datum
outbox_erase_lines(PG_FUNCTION_ARGS)
{
	Slice lines = slice_of_text(PG_GETARG_TEXT_PP(0));
	Slice key = slice_of_text(PG_GETARG_TEXT_PP(1));
	Slice opening = slice_of_text(PG_GETARG_TEXT_PP(2));
	Slice blank = slice_of_cstring("null");
	bool changed = false;
	StringInfoData out;

	if (!slice_contains(lines, opening.len > 0 ? opening : message_clue(key, false)))
		PG_RETURN_NULL();

	initStringInfo(&out);
	while (lines.len > 0)
	{
		Message message;

		message_parse(&lines, &message);
		if (message.key.data && slice_equals(message.key, key) &&
			slice_equals((Slice){message.payload.data, Min(message.payload.len, opening.len)},
						 opening))
		{
			changed |= message.attributes.len > 0 || !slice_equals(message.payload, blank);
			message.attributes.len = 0;
			message.payload = blank;
		}
		message_write(&out, &message);
	}
	fcinfo->isnull = !changed;
	return slice_to_text(slice_of_buffer(&out));
}
