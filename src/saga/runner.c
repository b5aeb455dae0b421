/*
 * runner.c
 *		Feeding the executors with the sagas that are due.
 *
 * An executor walks its role's queue once, behind a mark, so it never meets the
 * dead entries that it leaves.  Whoever files an entry before the mark, or lets
 * go of an instance that was skipped, moves the mark back by waking it.
 *
 * Ahead lie the dead timeouts of all the commands that were answered in time.
 * Looking past them for the next timer can be slow, so it is rationed.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "saga/job.h"
#include "saga/runner.h"
#include "worker/executor.h"
#include "worker/routine.h"
#include "worker/wake.h"
#include "worker/worker.h"

#define BATCH_SIZE 32

/* After this long, other sources of jobs and the launcher get a say. */
#define SPELL MILLISECONDS(20)

/* Looks to the end of the queue get one part in so many of our time.  Others go this far. */
#define FAR_LOOK_RATION 50
#define NEAR_LOOK MILLISECONDS(100)

static TimestampTz next_far_look = DT_NOBEGIN;

/* A mark for each queue that we serve: that of our role, or those of all missing roles. */
static List *marks;

/* An executor may have died, of the first saga that we are going to find. */
static bool wary;

static void
add_mark(const char *role)
{
	MemoryContext caller;
	ListCell *cell;
	QueueEntry *mark;

	foreach (cell, marks)
		if (strcmp(((QueueEntry *) lfirst(cell))->role, role) == 0)
			return;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	mark = palloc(sizeof(QueueEntry));
	*mark = (QueueEntry){.role = pstrdup(role), .due = DT_NOBEGIN};
	marks = lappend(marks, mark);
	MemoryContextSwitchTo(caller);
}

/*
 * Queues go by name and executors by OID, so CREATE, DROP and ALTER ROLE move a
 * queue to or from the stand-in for missing roles, and nobody announces that.
 */
static void
choose_queues(void)
{
	bool for_missing = worker_role() == WAKE_NO_ROLE;
	bool changed = for_missing || marks == NIL;
	const char *own_name;
	ListCell *cell;

	foreach (cell, marks)
	{
		if (routine_executor_role(((QueueEntry *) lfirst(cell))->role) != worker_role())
		{
			marks = foreach_delete_current(marks, cell);
			changed = true;
		}
	}
	if (!changed)
		return;

	own_name = GetUserNameFromId(worker_role(), true);
	if (own_name)
		add_mark(own_name);
	foreach (cell, queue_heads())
	{
		QueueEntry *head = lfirst(cell);
		Oid role = routine_executor_role(head->role);

		if (role == worker_role())
			add_mark(head->role);
		else if (for_missing || role == WAKE_NO_ROLE)
			wake_after_transaction(role, head->due);
	}
}

/* Returns when there may be more to do. */
static TimestampTz
work_through(QueueEntry *mark, const QueueEntry *batch, int count, TimestampTz horizon)
{
	TimestampTz began_at = GetCurrentTimestamp();
	TimestampTz now = began_at;

	for (const QueueEntry *entry = batch; entry < batch + count; entry++)
	{
		if (entry->due > now || now - began_at > SPELL)
			return entry->due;
		if (job_run(entry, wary))
			wary = false;
		*mark = *entry;
		now = GetCurrentTimestamp();
	}
	return count > 0 ? now : horizon;
}

static TimestampTz
run(TimestampTz rewind)
{
	MemoryContext context = CurrentMemoryContext;
	TimestampTz due = DT_NOEND;
	TimestampTz now;
	TimestampTz horizon;
	QueueEntry *batches;
	int *counts;

	wary |= rewind == DT_NOBEGIN;

	worker_begin();
	choose_queues();
	batches = MemoryContextAlloc(context, sizeof(QueueEntry) * BATCH_SIZE * list_length(marks));
	counts = MemoryContextAlloc(context, sizeof(int) * list_length(marks));
	now = GetCurrentTimestamp();
	horizon = now < next_far_look ? Min(next_far_look, now + NEAR_LOOK) : DT_NOEND;
	for (int i = 0; i < list_length(marks); i++)
	{
		QueueEntry *mark = list_nth(marks, i);

		if (rewind <= mark->due)
			*mark = (QueueEntry){.role = mark->role, .due = rewind};
		counts[i] = queue_read(mark, now, horizon, &batches[(Size) i * BATCH_SIZE], BATCH_SIZE);
	}
	if (horizon == DT_NOEND)
		next_far_look = now + FAR_LOOK_RATION * (GetCurrentTimestamp() - now);
	worker_commit();
	MemoryContextSwitchTo(context);

	for (int i = 0; i < list_length(marks); i++)
	{
		TimestampTz again =
			work_through(list_nth(marks, i), &batches[(Size) i * BATCH_SIZE], counts[i], horizon);

		due = Min(due, again);
	}
	return due;
}

static void
survey(void)
{
	ListCell *cell;

	foreach (cell, queue_heads())
	{
		QueueEntry *head = lfirst(cell);

		wake_after_transaction(routine_executor_role(head->role), head->due);
	}
}

void
runner_init(void)
{
	static const JobSource source = {run, survey};

	executor_add_source(&source);
}
