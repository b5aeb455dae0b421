/*
 * runner.c
 *		Feeding the executors with the sagas that are due.
 *
 * An executor walks its role's queue once, behind a mark, so it never meets the
 * dead entries that it leaves.  Whoever files an entry before the mark, or lets
 * go of an instance that was skipped, moves the mark back by waking it.
 *
 * Ahead lie the dead timeouts of all the commands that were answered in time.
 * If looking past them for the next timer is slow, it is kept for a lull.  Until
 * then we look only as far ahead as the last job lies behind.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "saga/job.h"
#include "saga/reminder.h"
#include "saga/runner.h"
#include "worker/executor.h"
#include "worker/routine.h"
#include "worker/wake.h"
#include "worker/worker.h"

#define BATCH_SIZE 32

/* After this long, other sources of jobs and the launcher get a say. */
#define SPELL MILLISECONDS(20)

#define QUICK_LOOK 50 /* microseconds */
#define LULL SECONDS(1)
#define SHORTEST_HORIZON MILLISECONDS(10)

/* Within a stand-in's shift, or each would leave a near look to the next, for ever. */
#define STAND_IN_LULL MILLISECONDS(200)

static bool far_look_is_quick = true;
static TimestampTz busy_at; /* with a job, or a far look */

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

/* How many come in a row. */
static int
count_reminders(const QueueEntry *first, const QueueEntry *end)
{
	int count = 0;

	while (first + count < end && first[count].reminder != 0)
		count++;
	return count;
}

static void
work_through(QueueEntry *mark, const QueueEntry *entry, int count)
{
	const QueueEntry *end = entry + count;
	TimestampTz until = GetCurrentTimestamp() + SPELL;

	for (; entry < end; entry++)
	{
		if (entry->reminder != 0)
			entry += reminder_heed(entry, count_reminders(entry, end)) - 1;
		else if (job_run(entry, wary))
			wary = false;
		*mark = *entry;
		busy_at = GetCurrentTimestamp();
		if (busy_at > until)
			break;
	}
}

/* With nothing due now, when to look again. */
static TimestampTz
look_ahead(TimestampTz now)
{
	bool far = far_look_is_quick || now - busy_at >= (worker_is_stand_in() ? STAND_IN_LULL : LULL);
	TimestampTz due = far ? DT_NOEND : now + Max(now - busy_at, SHORTEST_HORIZON);
	TimestampTz began_at = GetCurrentTimestamp();
	ListCell *cell;

	foreach (cell, marks)
	{
		QueueEntry next;

		if (queue_read(lfirst(cell), due, &next, 1) > 0)
			due = next.due;
	}
	if (far)
	{
		busy_at = GetCurrentTimestamp();
		far_look_is_quick = busy_at - began_at <= QUICK_LOOK;
	}
	return due;
}

static TimestampTz
run(TimestampTz rewind)
{
	MemoryContext context = CurrentMemoryContext;
	bool found = false;
	TimestampTz now;
	TimestampTz due;
	QueueEntry *batches;
	int *counts;

	wary |= rewind == DT_NOBEGIN;

	worker_begin();
	choose_queues();
	batches = MemoryContextAlloc(context, sizeof(QueueEntry) * BATCH_SIZE * list_length(marks));
	counts = MemoryContextAlloc(context, sizeof(int) * list_length(marks));
	now = GetCurrentTimestamp();
	for (int i = 0; i < list_length(marks); i++)
	{
		QueueEntry *mark = list_nth(marks, i);

		if (rewind <= mark->due)
			*mark = (QueueEntry){.role = mark->role, .due = rewind};
		counts[i] = queue_read(mark, now, &batches[(Size) i * BATCH_SIZE], BATCH_SIZE);
		found |= counts[i] > 0;

		/* What other executors have left behind is not to be walked again either. */
		if (counts[i] == 0 && mark->due < now)
			*mark = (QueueEntry){.role = mark->role, .due = now};
	}
	due = found ? now : look_ahead(now);
	worker_commit();
	MemoryContextSwitchTo(context);

	for (int i = 0; i < list_length(marks); i++)
		work_through(list_nth(marks, i), &batches[(Size) i * BATCH_SIZE], counts[i]);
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
