/*
 * outcome.h
 *		Recording how a move went: the transition, its history, and what it announces.
 */
#ifndef OUTBOX_SAGA_OUTCOME_H
#define OUTBOX_SAGA_OUTCOME_H

#include "utils/jsonb.h"

#include "saga/instance.h"

typedef struct Outcome
{
	EventKind kind;
	TimestampTz began_at;
	Jsonb *result;		/* of a success, or NULL */
	const char *error;	/* of a failure, or NULL */
	const char *detail; /* it can quote rows, so it stays in the history */
	int sqlstate;		/* or 0 */
} Outcome;

extern Outcome outcome_of_error(const ErrorData *error, TimestampTz began_at);

/* For a move that is not an attempt. */
extern Outcome outcome_of_timeout(const Instance *instance, const SagaMove *move, TimestampTz now);

/* Changes the instance in memory only.  The caller writes it. */
extern void outcome_apply(Instance *instance, const SagaMove *move, const Outcome *outcome,
						  TimestampTz now);

extern const char *outcome_phase_name(SagaPhase phase);

#endif
