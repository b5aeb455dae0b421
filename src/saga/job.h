/*
 * job.h
 *		An executor's work on one saga: a transaction for each routine.
 */
#ifndef OUTBOX_SAGA_JOB_H
#define OUTBOX_SAGA_JOB_H

#include "saga/queue.h"

/*
 * Make the instance's moves for as long as they are due and fall to the entry's
 * role.  Call it outside any transaction.  With "wary", an attempt counts as a
 * fault even if it takes the process down.  False if it found nothing to do.
 */
extern bool job_run(const QueueEntry *entry, bool wary);

#endif
