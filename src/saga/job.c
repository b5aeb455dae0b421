/*
 * job.c
 *		An executor's work on one saga: a transaction for each routine.
 *
 * An attempt that succeeds commits with its record.  One that fails is rolled
 * back whole, and recorded by the next transaction unless somebody else has
 * moved the saga in between; then it is as if it had never been made.
 *
 * An attempt that kills the process leaves no record, and would be first in the
 * queue for every successor.  So a wary job durably notes each attempt before it
 * makes it, and whoever finds such a note records a fault.
 *
 * Moves that run no routine, such as sending the next command, share the
 * transaction of the mail that makes them due.  Should that fail, the job is done
 * again a move at a time, so that the error is laid at the right door.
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
#include "worker/wake.h"
#include "worker/worker.h"

/* How long a noted attempt is out of the queue, so that others do not take it for lost. */
#define NOTE_LEASE SECONDS(1)

/* Steps that follow each other within this time share one look into the mailbox. */
#define MAIL_INTERVAL MILLISECONDS(1)

/* The bounds of the wait for an instance that is locked when its reminder comes up. */
#define MIN_POSTPONEMENT MILLISECONDS(2)
#define MAX_POSTPONEMENT MILLISECONDS(200)

/* The bounds of the wait after an error outside any attempt. */
#define MIN_SETBACK MILLISECONDS(100)
#define MAX_SETBACK SECONDS(60)

typedef struct Job
{
	const QueueEntry *entry;
	bool wary;
	bool moved;
	bool singly;   /* each move is to have its own transaction */
	bool combined; /* the transaction under way has several */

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

/* Others can have skipped its entry only if that has come due, so we seldom need to wake them. */
static void
commit_and_hand_back(const Instance *instance)
{
	TimestampTz due = instance->queued.role ? instance->queued.due : DT_NOEND;
	Oid role = instance->queued.role ? routine_executor_role(instance->queued.role) : InvalidOid;

	worker_commit();
	if (due <= GetCurrentTimestamp())
		wake_now(role, due);
}

/* True if there is another move to make at once. */
static bool
commit_instance(Job *job, Instance *instance, TimestampTz now)
{
	bool more;

	instance_write(instance, now, now);
	more = has_more(job, instance, now);
	if (more)
		worker_commit();
	else
		commit_and_hand_back(instance);

	job->noted = job->begun = job->combined = false;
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

static bool
runs_routine(const Instance *instance, const SagaMove *move)
{
	return move->kind == MOVE_ATTEMPT &&
		   instance->definition->steps[move->step].actions[move->phase].role != NULL;
}

static Outcome
attempt(Job *job, const Instance *instance, TimestampTz now)
{
	const Definition *definition = instance->definition;
	char activity[512];

	job->begun = true;
	job->began_at = now;
	if (worker_is_stand_in() && runs_routine(instance, &job->move))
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
	if (job->move.due > now || (runs_routine(instance, &job->move) &&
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
			 runs_routine(instance, &job->move))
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

/* Locks the instance, or else leaves a new reminder for when that may be possible. */
static Instance *
claim_for_reminder(const QueueEntry *entry, TimestampTz now)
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
make_plain_moves(Job *job, Instance *instance, TimestampTz now)
{
	for (SagaMove move = instance_next_move(instance, now);
		 move.kind == MOVE_ATTEMPT && move.due <= now && !runs_routine(instance, &move);
		 move = instance_next_move(instance, now))
	{
		Outcome outcome;

		job->combined = true;
		outcome = attempt_make(instance, &move, NULL, now);
		intake_after_move(instance, &outcome, now);
	}
}

/* True if there is a move to make at once. */
static bool
heed_reminder(Job *job)
{
	MemoryContext context = CurrentMemoryContext;
	TimestampTz now = GetCurrentTimestamp();
	Instance *instance = NULL;
	bool more = false;

	worker_begin();
	if (queue_take(job->entry))
		instance = claim_for_reminder(job->entry, now);
	if (instance == NULL)
		worker_commit();
	else if (!look_at_mail(job, instance, now))
		commit_and_hand_back(instance);
	else
	{
		if (!job->singly)
			make_plain_moves(job, instance, now);
		more = commit_instance(job, instance, now);
	}
	MemoryContextSwitchTo(context);
	return more;
}

/* For as long again as the saga has stood still. */
static void
put_off(const QueueEntry *entry, const ErrorData *error)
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

/* Returns an error that came outside any attempt. */
static ErrorData *
try_job(Job *job)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		if (job->entry->reminder == 0 || heed_reminder(job))
			while (try_move(job))
				CHECK_FOR_INTERRUPTS();
	}
	PG_CATCH();
	{
		error = worker_abort(context);
	}
	PG_END_TRY();
	return error;
}

bool
job_run(const QueueEntry *entry, bool wary)
{
	MemoryContext context = CurrentMemoryContext;
	Job job = {.entry = entry, .wary = wary};
	ErrorData *error = try_job(&job);

	if (error && job.combined)
	{
		job = (Job){.entry = entry, .wary = wary, .singly = true};
		error = try_job(&job);
	}
	if (error)
		put_off(entry, error);
	MemoryContextSwitchTo(context);
	return job.moved && error == NULL;
}
