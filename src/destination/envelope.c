/*
 * envelope.c
 *		A message as a CloudEvent.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "destination/envelope.h"
#include "log/attributes.h"

#define append_literal(out, literal) appendBinaryStringInfo(out, literal, sizeof(literal) - 1)

static char *
put_field(char *out, int value, int width, char separator)
{
	out = pg_ultostr_zeropad(out, value, width);
	*out = separator;
	return out + 1;
}

void
envelope_write_time(StringInfo out, TimestampTz time)
{
	char formatted[48];
	char *end = formatted;
	struct pg_tm tm;
	fsec_t micros;

	if (timestamp2tm(time, NULL, &tm, &micros, NULL, NULL) != 0)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	end = put_field(end, tm.tm_year, 4, '-');
	end = put_field(end, tm.tm_mon, 2, '-');
	end = put_field(end, tm.tm_mday, 2, 'T');
	end = put_field(end, tm.tm_hour, 2, ':');
	end = put_field(end, tm.tm_min, 2, ':');
	end = put_field(end, tm.tm_sec, 2, '.');
	end = put_field(end, micros, 6, 'Z');
	appendBinaryStringInfo(out, formatted, (int) (end - formatted));
}

void
envelope_write_sequence(StringInfo out, int64 seq)
{
	char digits[MAXINT8LEN + 1];
	int len = pg_lltoa(seq, digits);

	appendBinaryStringInfo(out, "00000000000000000000", MESSAGE_SEQUENCE_DIGITS - len);
	appendBinaryStringInfo(out, digits, len);
}

/* What the sender of a received message had for the envelope's members, as JSON text. */
typedef struct Originals
{
	Slice sequence;
	Slice content_type;
	Slice encoding;
} Originals;

static Originals
write_attributes(StringInfo out, const Message *message)
{
	Slice rest = message->attributes;
	Originals originals = {0};
	Slice name;
	Slice value;

	if (message->origin != MESSAGE_RECEIVED && rest.len > 0)
	{
		appendBinaryStringInfo(out, rest.data + 1, rest.len - 2);
		append_literal(out, ",");
		return originals;
	}
	while (attributes_next(&rest, &name, &value))
	{
		if (slice_is(name, ATTRIBUTE_RECEIVED_SEQUENCE))
			originals.sequence = value;
		else if (slice_is(name, ATTRIBUTE_RECEIVED_CONTENT_TYPE))
			originals.content_type = value;
		else if (slice_is(name, ATTRIBUTE_RECEIVED_ENCODING))
			originals.encoding = value;
		else if (!slice_is(name, ATTRIBUTE_RECEIVED_ID))
			appendStringInfo(out, "\"%.*s\":%.*s,", name.len, name.data, value.len, value.data);
	}
	return originals;
}

void
envelope_write_head(StringInfo out, const Message *message)
{
	char id[ID_TEXT_LEN];
	Originals originals;

	append_literal(out, "{\"specversion\":\"1.0\",\"id\":");
	json_write_string(out, attributes_event_id(message, id));
	append_literal(out, ",\"source\":");
	json_write_string(out, message->source);
	append_literal(out, ",\"type\":");
	json_write_string(out, message->topic);
	append_literal(out, ",\"time\":\"");
	envelope_write_time(out, message->created_at);
	append_literal(out, "\",");
	if (message->key.data)
	{
		append_literal(out, "\"partitionkey\":");
		json_write_string(out, message->key);
		append_literal(out, ",");
	}
	originals = write_attributes(out, message);

	append_literal(out, "\"sequence\":");
	if (originals.sequence.data)
		slice_append(out, originals.sequence);
	else
	{
		append_literal(out, "\"");
		envelope_write_sequence(out, message->seq);
		append_literal(out, "\"");
	}

	/* Bytes of which the sender named no type are not JSON. */
	if (originals.content_type.data)
		appendStringInfo(out, ",\"datacontenttype\":%.*s", originals.content_type.len,
						 originals.content_type.data);
	else if (originals.encoding.data == NULL)
		append_literal(out, ",\"datacontenttype\":\"application/json\"");
	appendStringInfoString(out, originals.encoding.data ? ",\"data_base64\":" : ",\"data\":");
}

void
envelope_write(StringInfo out, const Message *message)
{
	envelope_write_head(out, message);
	slice_append(out, message->payload);
	append_literal(out, "}");
}

void
envelope_write_batch(StringInfo out, const Message **messages, int count)
{
	for (int i = 0; i < count; i++)
	{
		appendStringInfoCharMacro(out, i == 0 ? '[' : ',');
		envelope_write(out, messages[i]);
	}
	appendStringInfoCharMacro(out, ']');
}

/* This works outside a transaction because UTF-8 is the relay's client encoding. */
Slice
envelope_to_utf8(Slice string)
{
	const char *converted = pg_server_to_any(string.data, string.len, PG_UTF8);

	return converted == string.data ? string : slice_of_cstring(converted);
}
