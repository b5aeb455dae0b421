/*
 * job.c
 *		An executor's work on one saga: a transaction for each move.
 *
 * An attempt that succeeds commits with its record.  One that fails is rolled
 * back whole, and recorded by the next transaction unless somebody else has
 * moved the saga in between; then it is as if it had never been made.
 *
 * An attempt that kills the process leaves no record, and would be first in the
 * queue for every successor.  So a wary job durably notes each attempt before it
 * makes it, and whoever finds such a note records a fault.
 *
 * An error outside any attempt, as from an index that an administrator has added,
 * is no outcome of a step.  The saga shows it and is put off, so that the rest of
 * the queue goes on.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "log/gate.h"
#include "saga/attempt.h"
#include "saga/intake.h"
#include "saga/job.h"
#include "worker/invoke.h"
#include "worker/worker.h"

/* How long a noted attempt is out of the queue, so that others do not take it for lost. */
#define NOTE_LEASE SECONDS(1)

/* Steps that follow each other within this time share one look into the mailbox. */
#define MAIL_INTERVAL MILLISECONDS(1)

/* The bounds of the wait after an error outside any attempt. */
#define MIN_SETBACK MILLISECONDS(100)
#define MAX_SETBACK SECONDS(60)

typedef struct Job
{
	const QueueEntry *entry;
	bool wary;
	bool moved;

	/* The last look into the mailbox. */
	TimestampTz looked_at;
	uint64 appended;

	/* The attempt in hand. */
	bool noted;
	bool begun;
	int64 events; /* the instance's, before it */
	SagaMove move;
	TimestampTz began_at;
} Job;

static bool
has_more(const Job *job, const Instance *instance, TimestampTz now)
{
	return instance->queued.role && strcmp(instance->queued.role, job->entry->role) == 0 &&
		   instance->queued.due <= now;
}

static bool
is_due(const Job *job, const Instance *instance, TimestampTz now)
{
	return job->noted || job->begun ? instance->events == job->events
									: has_more(job, instance, now);
}

/*
 * NULL if there is nothing to do, or somebody else is at it.  The transaction's
 * own snapshot is used, so that a step sees the ones before it in any isolation level.
 */
static Instance *
claim(const Job *job, TimestampTz now)
{
	RowScan *scan = instance_open(&job->entry->instance, GetActiveSnapshot(), RowExclusiveLock);
	Instance *instance;

	if (scan == NULL)
		return NULL;
	instance = instance_read(scan);
	if (!is_due(job, instance, now) || !rows_try_lock(scan))
		instance = NULL;
	rows_end_and_close(scan);
	return instance;
}

/* True if there is another move to make at once. */
static bool
commit_instance(Job *job, Instance *instance, TimestampTz now)
{
	bool more;

	instance_write(instance, now, now);
	more = has_more(job, instance, now);
	if (!more)
		instance_hand_back(instance);
	worker_commit();

	job->noted = job->begun = false;
	job->moved = true;
	return more;
}

static bool
commit_outcome(Job *job, Instance *instance, const Outcome *outcome)
{
	TimestampTz now = GetCurrentTimestamp();

	intake_after_move(instance, outcome, now);
	return commit_instance(job, instance, now);
}

static void
commit_note(Job *job, Instance *instance, TimestampTz now)
{
	instance->attempting = true;
	instance->updated_at = now;
	instance_write(instance, now, now + NOTE_LEASE);
	worker_commit();
	gate_flush_all();
	worker_note_progress();
	job->noted = true;
}

static Outcome
attempt(Job *job, const Instance *instance, TimestampTz now)
{
	const Definition *definition = instance->definition;
	char activity[512];

	job->begun = true;
	job->began_at = now;
	if (worker_is_stand_in() && instance_runs_routine(instance, &job->move))
		routine_report_unusable(job->entry->role);

	snprintf(activity, sizeof(activity), "saga %s: %s of step %s", definition->name,
			 history_phase_name(job->move.phase), definition->steps[job->move.step].name);
	pgstat_report_activity(STATE_RUNNING, activity);
	return attempt_make(instance, &job->move, invoke_in_executor, now);
}

/* True if that has changed the instance. */
static bool
look_at_mail(Job *job, Instance *instance, TimestampTz now)
{
	job->looked_at = now;
	job->appended = mail_appended;
	return intake_run(instance, now);
}

/* A cancel must stop the pivot, and a reply must beat the timeout.  Other steps can be undone. */
static bool
needs_mail(const Job *job, const Instance *instance, TimestampTz now)
{
	if (instance->attempting)
		return false;
	return job->move.kind != MOVE_ATTEMPT || job->move.step == instance->definition->plan.pivot ||
		   now - job->looked_at >= MAIL_INTERVAL || job->appended != mail_appended;
}

static bool
make_move(Job *job)
{
	TimestampTz now;
	Instance *instance;
	Outcome outcome;

	worker_begin();
	now = GetCurrentTimestamp();
	instance = claim(job, now);
	if (instance == NULL)
	{
		worker_commit();
		return false;
	}
	job->events = instance->events;
	job->move = instance_next_move(instance, now);

	if (needs_mail(job, instance, now) && look_at_mail(job, instance, now))
		return commit_instance(job, instance, now);

	/* As time passes, another step of a parallel group can come first. */
	if (job->move.due > now || (instance_runs_routine(instance, &job->move) &&
								strcmp(instance_role(instance, &job->move), job->entry->role) != 0))
	{
		instance->attempting = false;
		return commit_instance(job, instance, now);
	}

	if (job->move.kind != MOVE_ATTEMPT)
		outcome = outcome_of_clock(instance, &job->move, now);
	else if (instance->attempting && !job->noted)
	{
		outcome = outcome_of_move(EVENT_FAULTED, &job->move, instance->updated_at);
		outcome.error = "the executor was terminated while it ran the step";
	}
	else if (job->wary && !job->noted && !worker_is_stand_in() &&
			 instance_runs_routine(instance, &job->move))
	{
		commit_note(job, instance, now);
		return true;
	}
	else
		outcome = attempt(job, instance, now);
	return commit_outcome(job, instance, &outcome);
}

static bool
record_failure(Job *job, const ErrorData *error)
{
	Instance *instance;

	worker_begin();
	instance = claim(job, GetCurrentTimestamp());
	if (instance)
	{
		Outcome outcome = outcome_of_error(instance, &job->move, error, job->began_at);

		return commit_outcome(job, instance, &outcome);
	}
	worker_commit();
	return false;
}

static bool
try_move(Job *job)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool more = false;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		more = make_move(job);
	}
	PG_CATCH();
	{
		if (!job->begun)
			PG_RE_THROW();
		error = worker_abort(context);
	}
	PG_END_TRY();

	invoke_reset_session();
	if (error)
		more = record_failure(job, error);
	MemoryContextSwitchTo(context);
	return more;
}

void
job_put_off(const QueueEntry *entry, const ErrorData *error)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz later = now + MAX_SETBACK;
	RowScan *scan;

	ereport(WARNING, errcode(error->sqlerrcode),
			errmsg("could not move saga instance %s: %s", instance_id_text(&entry->instance),
				   error->message));

	worker_begin();
	scan = instance_open(&entry->instance, NULL, RowExclusiveLock);
	if (scan)
	{
		Instance *instance = instance_read(scan);

		later = Min(later, now + Max(now - instance->updated_at, MIN_SETBACK));
		if (rows_try_lock(scan))
		{
			if (!saga_has_halted(instance->state.status))
				instance->error = history_clip(slice_of_cstring(error->message));
			instance_write(instance, now, later);
			instance_hand_back(instance);
		}
		rows_end_and_close(scan);
	}
	if (entry->reminder != 0 && queue_take(entry))
		queue_remind(entry->role, &entry->instance, later);
	worker_commit();
}

bool
job_run(const QueueEntry *entry, bool wary)
{
	MemoryContext context = CurrentMemoryContext;
	Job job = {.entry = entry, .wary = wary};
	volatile bool moved = false;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		while (try_move(&job))
			CHECK_FOR_INTERRUPTS();
		moved = job.moved;
	}
	PG_CATCH();
	{
		error = worker_abort(context);
	}
	PG_END_TRY();

	if (error)
		job_put_off(entry, error);
	MemoryContextSwitchTo(context);
	return moved;
}
