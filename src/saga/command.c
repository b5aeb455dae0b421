/*
 * command.c
 *		Sending a saga's command to its participant, and withdrawing it.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "common/json.h"
#include "delivery/address.h"
#include "delivery/subscription.h"
#include "destination/envelope.h"
#include "log/attributes.h"
#include "log/publish.h"
#include "saga/command.h"

/* RFC 3339 has four digits for the year: this is the last second of 9999. */
#define LATEST_EXPIRY (INT64CONST(252455615999) * USECS_PER_SEC)

static void
write_mark(StringInfo out, const char *name, Slice value)
{
	appendStringInfo(out, "%c\"%s\":", out->len == 0 ? '{' : ',', name);
	json_write_string(out, value);
}

/* The id of the message of one sending: the saga's, with other random bits. */
static pg_uuid_t
message_id(const pg_uuid_t *instance, int64 sending)
{
	pg_uuid_t id = *instance;

	for (int i = 0; i < 7; i++)
		id.data[UUID_LEN - 1 - i] ^= (unsigned char) (sending >> (8 * i));
	return id;
}

/* The marks, which no publisher can set, and then the attributes of the context. */
static Slice
mark(const Command *command, Slice instance, Slice context)
{
	StringInfoData out;

	initStringInfo(&out);
	write_mark(&out, "sagaid", instance);
	write_mark(&out, "sagastep", slice_of_cstring(command->step));
	write_mark(&out, "sagaphase",
			   slice_of_cstring(command->compensates ? "compensation" : "action"));
	write_mark(&out, "sagatoken", slice_of_cstring(command->token));
	if (command->sending != command->number)
	{
		pg_uuid_t first = message_id(&command->instance, command->number);
		char id[ID_TEXT_LEN];

		id_format(&first, id);
		write_mark(&out, "sagarepeats", (Slice){id, ID_TEXT_LEN});
	}
	appendStringInfoString(&out, ",\"sagaexpires\":\"");
	envelope_write_time(&out, Min(command->expires_at, LATEST_EXPIRY));
	appendStringInfoString(&out, "\",");

	/* It has members, since a lineage always gives a cause. */
	slice_append(&out, (Slice){context.data + 1, context.len - 1});
	return slice_of_buffer(&out);
}

void
command_send(const Command *command)
{
	Slice type = slice_of_cstring(psprintf("%s.%s", command->participant, command->name));
	Slice payload = publish_payload(command->payload);
	char id[ID_TEXT_LEN];
	Slice instance = {id, ID_TEXT_LEN};
	Lineage *previous;
	Message message;

	message_check_topic(type);
	if (!subscription_is_address(command->participant))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("participant \"%s\" does not exist", command->participant),
				errhint("Declare it with saga.participant()."));

	id_format(&command->instance, id);
	previous = attributes_inherit(command->lineage, instance);
	message = publish_compose(type, instance, payload, NULL);
	attributes_restore(previous);

	/* A repeat has an id of its own, or it would revive the expired copy. */
	message.id = message_id(&command->instance, command->sending);
	message.origin = MESSAGE_ADDRESSED;
	message.address = slice_of_cstring(command->participant);
	message.attributes = mark(command, instance, message.attributes);
	address_send(&message);
}

bool
command_withdraw(const pg_uuid_t *instance, int64 sending)
{
	pg_uuid_t id = message_id(instance, sending);

	return address_withdraw(&id);
}
