/*
 * command.h
 *		Sending a saga's command to its participant, and withdrawing it.
 */
#ifndef OUTBOX_SAGA_COMMAND_H
#define OUTBOX_SAGA_COMMAND_H

#include "utils/jsonb.h"

#include "common/id.h"
#include "common/slice.h"

typedef struct Command
{
	const char *participant;
	const char *name;
	Jsonb *payload;
	pg_uuid_t instance;
	const char *step;
	bool compensates;
	const char *token; /* nothing in it needs an escape in JSON */
	int64 number;	   /* from 1; like the token, it tells this from the saga's other commands */
	int64 sending;	   /* higher if it was sent before, and withdrawn without an answer */
	TimestampTz expires_at;
	Slice lineage; /* the saga's trace and correlation, as log/attributes.h stores them */
} Command;

/*
 * The command is sent if the transaction commits, and again after each fault,
 * until it is withdrawn.  Raises, having written nothing, if there is no such
 * participant or the payload is past a limit.
 *
 * Its key is the saga's id, so outbox.erase() of that blanks the copy in the log.
 */
extern void command_send(const Command *command);

/*
 * Call when its step waits for the command no longer, whatever the reason: a
 * reply too.  False if that sending is withdrawn already.
 */
extern bool command_withdraw(const pg_uuid_t *instance, int64 sending);

#endif
