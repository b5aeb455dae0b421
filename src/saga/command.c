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

	message.origin = MESSAGE_ADDRESSED;
	message.address = slice_of_cstring(command->participant);
	message.attributes = mark(command, instance, message.attributes);
	address_send(&message, command->token);
}

void
command_withdraw(const char *token)
{
	address_withdraw(token);
}
