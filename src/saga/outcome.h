/*
 * outcome.h
 *		Applying what has happened to a saga: the transition, and all that follows from it.
 */
#ifndef OUTBOX_SAGA_OUTCOME_H
#define OUTBOX_SAGA_OUTCOME_H

#include "saga/history.h"

extern Outcome outcome_of_move(EventKind kind, const SagaMove *move, TimestampTz began_at);
extern Outcome outcome_of_error(const Instance *instance, const SagaMove *move,
								const ErrorData *error, TimestampTz began_at);

/* For a move that is due and is no attempt: a timeout, or a timer that rings. */
extern Outcome outcome_of_clock(const Instance *instance, const SagaMove *move, TimestampTz now);

/* Would the saga take it? */
extern bool outcome_fits(const Instance *instance, const Outcome *outcome);

/* It must fit.  Changes the instance's row in memory only; the caller writes it. */
extern void outcome_apply(Instance *instance, const Outcome *outcome, TimestampTz now);

#endif
