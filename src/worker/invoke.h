/*
 * invoke.h
 *		Calling a user's routine so that it ends in time and leaves nothing behind.
 */
#ifndef OUTBOX_SAGA_INVOKE_H
#define OUTBOX_SAGA_INVOKE_H

#include "datatype/timestamp.h"
#include "utils/jsonb.h"

#include "worker/routine.h"

/*
 * In an executor, between worker_begin() and worker_commit(): call the routine,
 * check deferred constraints, and undo its settings, cursors and temporary
 * tables.  Returns its result if its shape yields JSON, or NULL.  Raises
 * query_canceled at the deadline, and ends the process if that is ignored.
 */
extern Jsonb *invoke_in_executor(const Routine *routine, Datum argument, TimestampTz deadline);

/* After that transaction, however it ended: drop what outlives transactions. */
extern void invoke_reset_session(void);

/* Likewise, between the calls of one transaction. */
extern void invoke_reset_between_calls(void);

/*
 * The same in a user's session, as the current user, who must have opened a
 * subtransaction.  Of the session's state, only settings are put back.
 */
extern Jsonb *invoke_in_session(const Routine *routine, Datum argument, TimestampTz deadline);

/* Raise what a commit would raise for deferred constraints, and leave them deferred. */
extern void invoke_check_deferred(void);

/* Did the routine say no, rather than break? */
extern bool invoke_is_refusal(const ErrorData *error);

#endif
