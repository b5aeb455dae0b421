/*
 * executor.h
 *		The workers that run users' code, each connected as the role it runs as.
 */
#ifndef OUTBOX_SAGA_EXECUTOR_H
#define OUTBOX_SAGA_EXECUTOR_H

#include "datatype/timestamp.h"

/* A module that has jobs for executors. */
typedef struct JobSource
{
	/*
	 * Do a short spell of the work that is due for worker_role(), and return
	 * when to be called again: a past time if there may be more, else the next
	 * timer or DT_NOEND.  Called outside any transaction, in a memory context
	 * that is reset afterwards.
	 *
	 * A source that keeps a mark in a queue ordered by time, so as not to walk
	 * dead rows again, must move it back to "rewind" (see WorkerNews).
	 */
	TimestampTz (*run)(TimestampTz rewind);

	/*
	 * Call wake_after_transaction() for each role that has work, now or later.
	 * The relay calls this, in a transaction, when it starts or reconfigures.
	 */
	void (*survey)(void);
} JobSource;

/* From _PG_init(). */
extern void executor_add_source(const JobSource *source);

extern void executor_survey(void);

#endif
