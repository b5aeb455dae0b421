/*
 * attempt.h
 *		One try at an action or a compensation.
 */
#ifndef OUTBOX_SAGA_ATTEMPT_H
#define OUTBOX_SAGA_ATTEMPT_H

#include "saga/outcome.h"

/* One of the two in worker/invoke.h. */
typedef Jsonb *(*Invoker)(const Routine *routine, Datum argument, TimestampTz deadline);

/*
 * Run the routine, send the command or start to wait, unless the step is skipped.
 * A failure is raised, for the caller to roll back and record.
 */
extern Outcome attempt_make(const Instance *instance, const SagaMove *move, Invoker invoke,
							TimestampTz now);

/* Are we inside a step of this instance? */
extern bool attempt_is_under_way(const pg_uuid_t *id);

#endif
