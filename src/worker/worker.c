/*
 * worker.c
 *		What the relay and the executors have in common: coming, resting, leaving.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/catalog.h"
#include "common/error.h"
#include "worker/board.h"
#include "worker/halt.h"
#include "worker/routine.h"
#include "worker/worker.h"

/* A worker that lived this long did not fail for the same reason as the one before it. */
#define HEALTHY_AFTER SECONDS(1)

/* Sagas are still started during a halt; not each of them should cost a process. */
#define HALTED_RESPITE MILLISECONDS(500)

/* How often to see whether the extension has been updated to the library's version. */
#define OUTDATED_RESPITE SECONDS(2)

static Seat *seat;
static Oid extension;
static bool connected;
static bool leaving;
static bool nothing_to_serve;
static bool stats_unsent;

/* Like die(), but leaves a trace: being terminated is no failure to connect. */
static void
terminate(SIGNAL_ARGS)
{
	ShutdownRequestPending = true;
	die(postgres_signal_arg);
}

static void
give_up_seat(int code, Datum arg)
{
	Post *post = seat->post;

	LWLockReleaseAll();
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	post->unreachable = !connected && !leaving && !ShutdownRequestPending;
	post->doubted |= !connected;
	if (leaving || GetCurrentTimestamp() - seat->seated_at > HEALTHY_AFTER)
		post->failures = 0;
	board_vacate(seat, !leaving);
	if (nothing_to_serve && post->due == DT_NOEND && !board_is_served(post))
		board_forget(post);
	LWLockRelease(board->lock);
}

static void
take_seat(int number)
{
	uint64 ticket;

	memcpy(&ticket, MyBgworkerEntry->bgw_extra, sizeof(ticket));

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	if (board->seats[number].post && board->seats[number].ticket == ticket)
	{
		seat = &board->seats[number];
		seat->pid = MyProcPid;
		seat->latch = MyLatch;
	}
	LWLockRelease(board->lock);

	/* A launcher that restarts gives away the seats that it finds empty. */
	if (seat == NULL)
		proc_exit(0);
	before_shmem_exit(give_up_seat, (Datum) 0);
}

bool
worker_is_template(Oid database)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	bool is_template;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_template = ((Form_pg_database) GETSTRUCT(tuple))->datistemplate;
	ReleaseSysCache(tuple);
	return is_template;
}

static void
set_option(const char *name, const char *value)
{
	SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

/*
 * Work that is lost with an asynchronous commit is simply done again, and
 * whoever reports on it passes the durability gate first.
 */
void
worker_fix_settings(bool runs_user_code)
{
	set_option("synchronous_commit", "off");
	set_option("default_transaction_read_only", "off");

	/* Code that was vetted for a lesser role, set for the database, could go back to ours. */
	set_option("role", "none");
	if (runs_user_code)
		return;

	/* The database's owner can set these, and we are a superuser. */
	set_option("search_path", "pg_catalog, pg_temp");
	set_option("default_transaction_isolation", "read committed");
	set_option("lock_timeout", "0");
	set_option("jit", "off");
}

/* Until the versions agree, a worker comes now and then to look, but only the first says so. */
static void
check_version(void)
{
	bool differs = strcmp(catalog_version(), OUTBOX_SAGA_VERSION) != 0;
	TimestampTz again = GetCurrentTimestamp() + OUTDATED_RESPITE;
	bool is_news;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	is_news = differs && !seat->post->outdated;
	seat->post->outdated = differs;
	if (differs)
		seat->post->not_before = again;
	LWLockRelease(board->lock);

	if (is_news)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("outbox_saga is at version %s in database \"%s\", but its library at %s",
					   catalog_version(), get_database_name(MyDatabaseId), OUTBOX_SAGA_VERSION),
				errhint("Run ALTER EXTENSION outbox_saga UPDATE there, or restart the server."));
	if (differs)
		worker_leave(again);
}

/* Each refused connection is a FATAL in the log, so stand-ins go on until one would succeed. */
static void
check_bar(void)
{
	bool barred = !routine_role_can_connect(seat->post->role);
	bool lifted;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	lifted = seat->post->barred && !barred;
	seat->post->barred = barred;
	LWLockRelease(board->lock);

	if (lifted)
		worker_leave(GetCurrentTimestamp());
}

void
worker_start(Datum seat_number)
{
	Oid role;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, terminate);
	take_seat(DatumGetInt32(seat_number));
	BackgroundWorkerUnblockSignals();

	if (seat->post->holder != 0)
		worker_leave(GetCurrentTimestamp());

	role = seat->stand_in ? InvalidOid : seat->post->role;
	BackgroundWorkerInitializeConnectionByOid(seat->post->database, role, 0);
	connected = true;
	pgstat_report_appname(MyBgworkerEntry->bgw_type);

	/* Clear the post before looking: a CREATE EXTENSION that we miss will post again. */
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	pg_atomic_exchange_u32(&seat->post->signalled, 0);
	seat->woken = false;
	LWLockRelease(board->lock);

	StartTransactionCommand();
	worker_fix_settings(OidIsValid(role));
	extension = catalog_extension();
	if (!OidIsValid(extension) || worker_is_template(MyDatabaseId))
	{
		nothing_to_serve = true;
		worker_leave(DT_NOEND);
	}
	check_version();
	if (seat->stand_in)
		check_bar();
	CommitTransactionCommand();
	MemoryContextSwitchTo(TopMemoryContext);
}

Oid
worker_role(void)
{
	return seat->post->role;
}

bool
worker_is_stand_in(void)
{
	return seat != NULL && seat->stand_in;
}

void
worker_note_progress(void)
{
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	seat->post->failures = 0;
	LWLockRelease(board->lock);
}

/* Needs no lock: nobody reads it before this process gives up its seat. */
void
worker_note_job(const WorkerJob *job)
{
	seat->job = job ? *job : (WorkerJob){0};
}

int
worker_count_at_post(void)
{
	int count;

	LWLockAcquire(board->lock, LW_SHARED);
	count = board_count_seats(seat->post);
	LWLockRelease(board->lock);
	return count;
}

bool
worker_take_casualty(WorkerJob *job, TimestampTz *died_at)
{
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	*job = seat->post->casualty;
	*died_at = seat->post->died_at;
	seat->post->casualty.owner = 0;
	LWLockRelease(board->lock);
	return job->owner != 0;
}

void
worker_begin(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	stats_unsent = true;

	/* DROP EXTENSION takes this lock first too, so we cannot deadlock over the tables. */
	LockDatabaseObject(ExtensionRelationId, extension, 0, AccessShareLock);
	if (catalog_extension() != extension)
		worker_leave(GetCurrentTimestamp());
	PushActiveSnapshot(GetTransactionSnapshot());

	/* When the halt ends, the relay's survey brings the executors back. */
	if (OidIsValid(worker_role()) && halt_state() != HALT_NONE)
	{
		LWLockAcquire(board->lock, LW_EXCLUSIVE);
		seat->post->not_before = GetCurrentTimestamp() + HALTED_RESPITE;
		LWLockRelease(board->lock);
		worker_leave(DT_NOEND);
	}
}

void
worker_commit(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
}

ErrorData *
worker_abort(MemoryContext context)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	error = error_catch(context);
	AbortOutOfAnyTransaction();
	MemoryContextSwitchTo(context);
	RESUME_INTERRUPTS();
	return error;
}

WorkerNews
worker_take_news(void)
{
	TimestampTz now = GetCurrentTimestamp();
	WorkerNews news;

	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}

	/* Autovacuum goes by these counts.  This sends them at most once a second. */
	if (stats_unsent)
		stats_unsent = pgstat_report_stat(false) > 0;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	news = (WorkerNews){seat->woken, seat->reconfigure, seat->leave, seat->rewind};
	seat->woken = seat->reconfigure = seat->listening = false;
	seat->rewind = DT_NOEND;

	/* The launcher has to time us: should this job be slow, others will need an executor. */
	if ((seat->busy_since == DT_NOEND || seat->post->due > now) && OidIsValid(seat->post->role))
	{
		board->stirred = true;
		if (!board->watching)
			board_call_launcher();
	}
	seat->busy_since = Min(seat->busy_since, now);
	seat->post->due = Min(seat->post->due, now);
	pg_atomic_exchange_u32(&seat->post->signalled, 0);
	LWLockRelease(board->lock);
	return news;
}

bool
worker_take_reconfigure(void)
{
	bool reconfigure;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	reconfigure = seat->reconfigure;
	seat->reconfigure = false;
	LWLockRelease(board->lock);
	return reconfigure;
}

bool
worker_rest(TimestampTz due, bool idle)
{
	bool may_sleep;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	may_sleep = !seat->woken;
	if (may_sleep)
	{
		seat->post->due = due;
		seat->listening = true;
		if (idle)
			seat->busy_since = DT_NOEND;
	}
	LWLockRelease(board->lock);
	return may_sleep;
}

void
worker_leave(TimestampTz due)
{
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	seat->listening = false;

	/* Those who have waited for the slot go first. */
	seat->post->due = Max(seat->woken ? DT_NOBEGIN : due, GetCurrentTimestamp());
	LWLockRelease(board->lock);
	leaving = true;
	proc_exit(0);
}
