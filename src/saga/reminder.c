/*
 * reminder.c
 *		An executor's work on the sagas that have mail, or whose locks may be free.
 *
 * This runs no routine and waits for no transaction, so several sagas can share a
 * commit.  So can the moves that follow if they run no routine either: the next
 * command leaves with the reply to the one before.  The others are left to job.c.
 *
 * After any error the reminders are heeded again, each in its own transaction and
 * without those moves, so that the error is laid at the right door.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "saga/attempt.h"
#include "saga/intake.h"
#include "saga/job.h"
#include "saga/reminder.h"
#include "worker/worker.h"

/* After this long, a transaction takes on no further saga. */
#define LONGEST_SHARING MILLISECONDS(1)

/* The bounds of the wait for an instance that is locked when its reminder comes up. */
#define MIN_POSTPONEMENT MILLISECONDS(2)
#define MAX_POSTPONEMENT MILLISECONDS(200)

/* Locks the instance, or else leaves a new reminder for when that may be possible. */
static Instance *
claim(const QueueEntry *entry, TimestampTz now)
{
	RowScan *scan = instance_open(&entry->instance, NULL, RowExclusiveLock);
	Instance *instance;

	/* Retention has removed it, while the mail was being posted. */
	if (scan == NULL)
	{
		mail_discard(&entry->instance);
		return NULL;
	}

	instance = instance_read(scan);
	if (instance->attempting || !rows_try_lock(scan))
	{
		instance_remind(instance, now + Min(Max(now - instance->updated_at, MIN_POSTPONEMENT),
											MAX_POSTPONEMENT));
		instance = NULL;
	}
	rows_end_and_close(scan);
	return instance;
}

static void
make_plain_moves(Instance *instance, TimestampTz now)
{
	for (SagaMove move = instance_next_move(instance, now);
		 move.kind == MOVE_ATTEMPT && move.due <= now && !instance_runs_routine(instance, &move);
		 move = instance_next_move(instance, now))
	{
		Outcome outcome = attempt_make(instance, &move, NULL, now);

		intake_after_move(instance, &outcome, now);
	}
}

static void
heed(const QueueEntry *entry, bool moves_on, TimestampTz now)
{
	Instance *instance = queue_take(entry) ? claim(entry, now) : NULL;

	if (instance == NULL)
		return;
	if (intake_run(instance, now))
	{
		if (moves_on)
			make_plain_moves(instance, now);
		instance_write(instance, now, now);
	}
	instance_hand_back(instance);
}

/* One transaction.  Counts in *tried the reminders that it got to, and returns its error. */
static ErrorData *
try_heeding(const QueueEntry *entries, int count, bool moves_on, volatile int *tried)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	*tried = 0;
	PG_TRY();
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz until = now + LONGEST_SHARING;

		worker_begin();
		while (*tried < count && now < until)
		{
			heed(&entries[(*tried)++], moves_on, now);
			CommandCounterIncrement();
			now = GetCurrentTimestamp();
		}
		worker_commit();
	}
	PG_CATCH();
	{
		error = worker_abort(context);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	return error;
}

static void
heed_alone(const QueueEntry *entry)
{
	MemoryContext context = CurrentMemoryContext;
	int tried;
	ErrorData *error = try_heeding(entry, 1, false, &tried);

	if (error)
		job_put_off(entry, error);
	MemoryContextSwitchTo(context);
}

int
reminder_heed(const QueueEntry *entries, int count)
{
	int tried;

	if (try_heeding(entries, count, true, &tried) == NULL)
		return tried;

	tried = Max(tried, 1);
	for (int i = 0; i < tried; i++)
		heed_alone(&entries[i]);
	return tried;
}
