/*
 * envelope.c
 *		A message as a CloudEvent.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/json.h"
#include "destination/envelope.h"

/* Enough for any bigint, so that the order of the text is the order of the log. */
#define SEQUENCE_DIGITS 20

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

	appendBinaryStringInfo(out, "00000000000000000000", SEQUENCE_DIGITS - len);
	appendBinaryStringInfo(out, digits, len);
}

void
envelope_write_head(StringInfo out, const Message *message)
{
	char id[ID_TEXT_LEN];

	id_format(&message->id, id);
	append_literal(out, "{\"specversion\":\"1.0\",\"id\":\"");
	appendBinaryStringInfo(out, id, ID_TEXT_LEN);
	append_literal(out, "\",\"source\":");
	json_write_string(out, message->source);
	append_literal(out, ",\"type\":");
	json_write_string(out, message->topic);
	append_literal(out, ",\"time\":\"");
	envelope_write_time(out, message->created_at);
	append_literal(out, "\",\"sequence\":\"");
	envelope_write_sequence(out, message->seq);
	append_literal(out, "\",");
	if (message->key.data)
	{
		append_literal(out, "\"partitionkey\":");
		json_write_string(out, message->key);
		append_literal(out, ",");
	}
	if (message->attributes.len > 0)
	{
		appendBinaryStringInfo(out, message->attributes.data + 1, message->attributes.len - 2);
		append_literal(out, ",");
	}
	append_literal(out, "\"datacontenttype\":\"application/json\",\"data\":");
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
