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
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "log/gate.h"
#include "saga/attempt.h"
#include "saga/job.h"
#include "worker/invoke.h"
#include "worker/worker.h"

/* How long a noted attempt is out of the queue, so that others do not take it for lost. */
#define NOTE_LEASE SECONDS(1)

typedef struct Job
{
	const QueueEntry *entry;
	bool wary;
	bool moved;

	/* The attempt in hand. */
	bool noted;
	bool begun;
	int64 events; /* the instance's, before it */
	SagaMove move;
	TimestampTz began_at;
} Job;

static bool
is_due(const Job *job, const Instance *instance, TimestampTz now)
{
	if (job->noted || job->begun)
		return instance->events == job->events;
	return instance->queued.role && strcmp(instance->queued.role, job->entry->role) == 0 &&
		   instance->queued.due <= now;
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
commit_outcome(Job *job, Instance *instance, const Outcome *outcome)
{
	TimestampTz now = GetCurrentTimestamp();
	bool more;

	outcome_apply(instance, &job->move, outcome, now);
	instance_write(instance, now, now);
	more = instance->queued.role && instance->queued.due <= now;
	worker_commit();

	job->noted = job->begun = false;
	job->moved = true;
	return more;
}

static void
commit_note(Job *job, Instance *instance, TimestampTz now)
{
	instance->attempting = true;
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
	if (worker_is_stand_in())
		routine_report_unusable(job->entry->role);

	snprintf(activity, sizeof(activity), "saga %s: %s of step %s", definition->name,
			 outcome_phase_name(job->move.phase), definition->steps[job->move.step].name);
	pgstat_report_activity(STATE_RUNNING, activity);
	return attempt_make(instance, &job->move, invoke_in_executor, now);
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

	if (job->move.kind != MOVE_ATTEMPT)
		outcome = outcome_of_timeout(instance, &job->move, now);
	else if (instance->attempting && !job->noted)
		outcome = (Outcome){
			.kind = EVENT_FAULTED,
			.began_at = instance->updated_at,
			.error = "the executor was terminated while it ran the step",
		};
	else if (job->wary && !job->noted && !worker_is_stand_in())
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
	Outcome outcome = outcome_of_error(error, job->began_at);
	Instance *instance;

	worker_begin();
	instance = claim(job, GetCurrentTimestamp());
	if (instance)
		return commit_outcome(job, instance, &outcome);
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

bool
job_run(const QueueEntry *entry, bool wary)
{
	Job job = {.entry = entry, .wary = wary};

	while (try_move(&job))
		CHECK_FOR_INTERRUPTS();
	return job.moved;
}
