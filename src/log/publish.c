/*
 * publish.c
 *		Making a new message.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/xact.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/json.h"
#include "common/settings.h"
#include "log/attributes.h"
#include "log/buffer.h"
#include "log/delayed.h"
#include "log/publish.h"

PG_FUNCTION_INFO_V1(outbox_publish_jsonb);
PG_FUNCTION_INFO_V1(outbox_publish_text);

/* A URI reference, as CloudEvents asks.  Nobody can rename a database that we are in. */
static Slice
default_source(void)
{
	static char source[1 + 3 * NAMEDATALEN];
	static int len = 0;

	if (len == 0)
	{
		const char *name = get_database_name(MyDatabaseId);

		source[len++] = '/';
		for (const unsigned char *c = (const unsigned char *) name; *c; c++)
			len += sprintf(
				source + len,
				(!IS_HIGHBIT_SET(*c) && isalnum(*c)) || strchr("-._~", *c) ? "%c" : "%%%02X", *c);
	}
	return (Slice){source, len};
}

Slice
publish_source(void)
{
	return settings_source[0] ? slice_of_cstring(settings_source) : default_source();
}

Message
publish_compose(Slice topic, Slice key, Slice payload, Jsonb *attributes)
{
	TimestampTz now = GetCurrentTimestamp();

	return (Message){
		.id = id_generate(now),
		.created_at = now,
		.origin = MESSAGE_PUBLISHED,
		.source = publish_source(),
		.topic = topic,
		.key = key,
		.attributes = attributes_make(attributes, true),
		.payload = payload,
	};
}

Slice
publish_payload(Jsonb *payload)
{
	StringInfoData out;

	initStringInfo(&out);
	json_write_jsonb(&out, &payload->root, 0);
	json_check_limits(out.len, 0);
	return slice_of_buffer(&out);
}

static Datum
publish(FunctionCallInfo fcinfo, Jsonb *payload)
{
	Slice topic = slice_of_text(DatumGetTextPP(arguments_require(fcinfo, 0, "topic")));
	Slice key = PG_ARGISNULL(2) ? (Slice){0} : slice_of_text(PG_GETARG_TEXT_PP(2));
	Message message;

	message_check_topic(topic);
	if (key.len > MESSAGE_MAX_KEY_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("key is too long"),
				errdetail("It has %d bytes, and the limit is %d.", key.len, MESSAGE_MAX_KEY_BYTES),
				errhint("Use an identifier, or a hash of the value."));

	message = publish_compose(topic, key, publish_payload(payload),
							  PG_ARGISNULL(3) ? NULL : arguments_json(fcinfo, 3, "attributes"));

	/* Not by the clock, or a message would overtake those that the transaction delayed before. */
	if (!PG_ARGISNULL(4) && PG_GETARG_TIMESTAMPTZ(4) > GetCurrentTransactionStartTimestamp())
		delayed_add(&message, PG_GETARG_TIMESTAMPTZ(4));
	else
		buffer_append(&message);
	return id_to_datum(message.id);
}

Datum
outbox_publish_jsonb(PG_FUNCTION_ARGS)
{
	return publish(fcinfo, DatumGetJsonbP(arguments_require(fcinfo, 1, "payload")));
}

/* For text and json, which are stored alike. */
Datum
outbox_publish_text(PG_FUNCTION_ARGS)
{
	return publish(fcinfo,
				   arguments_parse_json(arguments_require(fcinfo, 1, "payload"), "payload"));
}
