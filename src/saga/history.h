/*
 * history.h
 *		The story of a saga, a row for each event.
 */
#ifndef OUTBOX_SAGA_HISTORY_H
#define OUTBOX_SAGA_HISTORY_H

#include "utils/jsonb.h"

#include "saga/instance.h"
#include "saga/token.h"

/* Something that has happened to a saga. */
typedef struct Outcome
{
	EventKind kind;
	int step; /* or SAGA_NO_STEP */
	SagaPhase phase;
	int attempt;			 /* or 0 */
	int64 command;			 /* that is sent or answered, or 0 */
	const pg_uuid_t *secret; /* of a command that is sent */
	TimestampTz began_at;
	Jsonb *result;		/* or NULL */
	const char *error;	/* of a failure, or NULL */
	const char *detail; /* it can quote rows, so it stays in the history */
	int sqlstate;		/* or 0 */
	const char *actor;	/* the role that asked for it, or NULL */
} Outcome;

/* A command is known by the number of the row that records its first sending. */
typedef struct SentCommand
{
	Token token;
	int step;
	SagaPhase phase;
	int attempt;
} SentCommand;

/* "verdict" is what the view calls the outcome. */
extern void history_append(Instance *instance, const Outcome *outcome, const char *verdict,
						   TimestampTz now);

/* False if the instance has sent no such command. */
extern bool history_find_command(const pg_uuid_t *instance, int64 number, SentCommand *command);

/* The number of the latest row that records the sending of a step's command, or 0. */
extern int64 history_last_sending(const Instance *instance, int step);

/* The latest error of a step in the phase that it is in, or NULL.  Timeouts have no attempt. */
extern char *history_last_error(const Instance *instance, int step, bool of_attempt);

extern const char *history_phase_name(SagaPhase phase);

/* A message can quote a whole document, and is stored at every attempt. */
extern char *history_clip(Slice message);

#endif
