/*
 * barrier_command.h
 *		A saga's command as a participant receives it, and the reply to it.
 */
#ifndef OUTBOX_SAGA_BARRIER_COMMAND_H
#define OUTBOX_SAGA_BARRIER_COMMAND_H

#include "utils/jsonb.h"

#include "common/id.h"
#include "common/slice.h"

typedef struct BarrierCommand
{
	const char *type;
	pg_uuid_t instance;
	const char *step;
	bool compensates;
	const char *token;
	TimestampTz expires_at;
	JsonbValue *payload;
	Slice cause;   /* the id of the message, or else of the saga */
	Slice lineage; /* its trace and correlation, as log/attributes.h stores them */
} BarrierCommand;

/* From a CloudEvent or an outbox.message.  Raises, with the cause, on anything else. */
extern BarrierCommand barrier_command_parse(Jsonb *event);
extern void barrier_command_check_type(const char *type);

/* {"ok", "data"}.  A NULL stands for JSON's null. */
extern Jsonb *barrier_command_reply(bool ok, Jsonb *data);
extern Jsonb *barrier_command_refusal(int sqlstate, const char *error, const char *detail);

#endif
