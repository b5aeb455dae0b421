/*
 * worker.h
 *		What the relay and the executors have in common: coming, resting, leaving.
 */
#ifndef OUTBOX_SAGA_WORKER_H
#define OUTBOX_SAGA_WORKER_H

#include "datatype/timestamp.h"
#include "utils/uuid.h"

/* A call of a user's code, which may end the process. */
typedef struct WorkerJob
{
	int32 owner; /* never 0 */
	pg_uuid_t id;
	int64 seq;
	TimestampTz began;
	TimestampTz deadline;
} WorkerJob;

typedef struct WorkerNews
{
	bool woken;			/* somebody has posted work */
	bool reconfigure;	/* a table that the relay keeps in memory has changed */
	bool leave;			/* another database or role needs the process slot */
	TimestampTz rewind; /* the earliest time that new work is filed under, or DT_NOEND */
} WorkerNews;

/* Take the seat and connect.  Does not return where there is nothing to serve. */
extern void worker_start(Datum seat_number);

/* In a transaction: override the settings of a database that a worker must not obey. */
extern void worker_fix_settings(bool runs_user_code);

/* How many workers serve this database and role, this one included. */
extern int worker_count_at_post(void);

/* The role whose code this executor is to run. */
extern Oid worker_role(void);

/*
 * An executor could not connect as its role (dropped, NOLOGIN, no CONNECT), and
 * this one came as the superuser in its place.  It must run no user code: it is
 * here to record the failure on each job that falls due.
 */
extern bool worker_is_stand_in(void);

/* No worker starts in a template.  False if there is no such database. */
extern bool worker_is_template(Oid database);

/* Should this worker die now, its successor will get further: it need not be held back. */
extern void worker_note_progress(void);

/* Say what is being called, or NULL.  If this worker dies meanwhile, another can take the job. */
extern void worker_note_job(const WorkerJob *job);
extern bool worker_take_casualty(WorkerJob *job, TimestampTz *died_at);

/* A transaction with a snapshot.  Exits if the extension is gone; an executor, also if halted. */
extern void worker_begin(void);
extern void worker_commit(void);

/* In PG_CATCH: roll back, and return the error, allocated in "context". */
extern ErrorData *worker_abort(MemoryContext context);

/* Call before looking for work.  Also serves interrupts and reloads the settings. */
extern WorkerNews worker_take_news(void);

/* Just that part of the news.  This one may be called in a transaction. */
extern bool worker_take_reconfigure(void);

/*
 * Say that nothing is due before "due" and ask to be woken.  "idle" means that
 * nothing is under way either.  False if news has come: then do not sleep.
 */
extern bool worker_rest(TimestampTz due, bool idle);

/* Exit; the launcher starts a successor at "due". */
extern void worker_leave(TimestampTz due);

#endif
