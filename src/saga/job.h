/*
 * job.h
 *		An executor's work on one saga: a transaction for each move.
 */
#ifndef OUTBOX_SAGA_JOB_H
#define OUTBOX_SAGA_JOB_H

#include "saga/queue.h"

/*
 * For an instance's own entry.
 *
 * Make the instance's moves for as long as they are due and fall to the entry's
 * role.  Call it outside any transaction.  With "wary", an attempt counts as a
 * fault even if it takes the process down.  False if it found nothing to do.
 */
extern bool job_run(const QueueEntry *entry, bool wary);

/* After an error outside any attempt: look again when the saga has stood still as long again. */
extern void job_put_off(const QueueEntry *entry, const ErrorData *error);

#endif
