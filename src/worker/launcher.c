/*
 * launcher.c
 *		The one process per cluster that starts all the others.
 *
 * It seats a worker at each post that is due, longest waiting first.  When
 * process slots are short it asks workers to leave, so that posts take turns.
 * Neither kind of worker may fill every slot: a slow step must not keep a relay
 * from running, nor a hung endpoint an executor.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/backoff.h"
#include "common/settings.h"
#include "compat.h"
#include "worker/board.h"
#include "worker/launcher.h"
#include "worker/wake.h"

/* How long a worker may keep a slot that another post waits for. */
#define TURN MILLISECONDS(500)

/* A post gets one more executor when all that it has were busy for this long. */
#define REINFORCE_AFTER MILLISECONDS(50)

/* The safety net: every database gets a look this often. */
#define SURVEY_INTERVAL SECONDS(600)

/* A survey leaves the posts past this many to those who have work. */
#define CROWDED (BOARD_POSTS * 3 / 4)

/* Slots that the default leaves alone: ours, logical replication's, and one more. */
#define SLOTS_LEFT_TO_OTHERS 3

PGDLLEXPORT void outbox_launcher_main(Datum arg);

/* By seat, until the worker has come. */
static BackgroundWorkerHandle **handles;

void
launcher_init(void)
{
	BackgroundWorker worker = {
		.bgw_name = "outbox_saga launcher",
		.bgw_type = "outbox_saga launcher",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = 1,
		.bgw_library_name = "outbox_saga",
		.bgw_function_name = "outbox_launcher_main",
	};

	RegisterBackgroundWorker(&worker);
}

/* The databases in which workers may run, in the caller's memory context. */
static List *
list_databases(void)
{
	MemoryContext caller = CurrentMemoryContext;
	List *databases = NIL;
	Relation rel;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	MemoryContextSwitchTo(caller);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database->datallowconn && !database->datistemplate &&
			!database_is_invalid_form(database))
			databases = lappend_oid(databases, database->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return databases;
}

/*
 * Only a process in a database can tell whether it has the extension, so send
 * each a relay.  Returns those that must wait for room on the board.
 */
static List *
survey(List *databases, TimestampTz now)
{
	int used = 0;

	board_each_post (post)
		used += OidIsValid(post->database);
	for (; databases != NIL && used < CROWDED; used++)
	{
		board_wake(llast_oid(databases), InvalidOid, now, OCCASION_RECONFIGURE);
		databases = list_delete_last(databases);
	}
	return databases;
}

static void
forget_lost_databases(void)
{
	List *databases;
	bool suspect = false;

	LWLockAcquire(board->lock, LW_SHARED);
	board_each_post (post)
		suspect |= post->doubted;
	LWLockRelease(board->lock);
	if (!suspect)
		return;

	databases = list_databases();
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board_each_post (post)
	{
		if (!post->doubted || post->holder != 0 || board_is_served(post))
			continue;
		post->doubted = false;
		if (!list_member_oid(databases, post->database))
			board_forget(post);
	}
	LWLockRelease(board->lock);
	list_free(databases);
}

/* Free the seats of workers that died, or whose launcher did, before they came. */
static void
reap(void)
{
	board_each_seat (seat)
	{
		BackgroundWorkerHandle **handle = &handles[seat - board->seats];
		pid_t pid;

		if (seat->post && seat->pid == 0 &&
			(*handle == NULL || GetBackgroundWorkerPid(*handle, &pid) == BGWH_STOPPED))
			board_vacate(seat, true);
		if (*handle && (seat->post == NULL || seat->pid != 0))
		{
			pfree(*handle);
			*handle = NULL;
		}
	}
}

static bool
is_relay(const Post *post)
{
	return !OidIsValid(post->role);
}

/* When the post will want a worker, or one more, as things stand. */
static TimestampTz
wanted_at(const Post *post, TimestampTz now)
{
	TimestampTz at = Max(post->due, post->not_before);
	int workers = board_count_seats(post);

	if (post->holder != 0 || (post->doubted && workers == 0) || (workers > 0 && is_relay(post)) ||
		workers >= settings_max_executors)
		return DT_NOEND;

	/* An executor at rest keeps its own timer; look again in case that makes it busy. */
	board_each_seat (seat)
		if (seat->post == post && at != DT_NOEND)
			at = Max(at, (seat->busy_since == DT_NOEND ? Max(at, now) : seat->busy_since) +
							 REINFORCE_AFTER);
	return at;
}

/*
 * New work wakes one executor.  If that has not got through it soon, those at rest
 * join in.  Returns when to look again.
 */
static TimestampTz
rouse(const Post *post, TimestampTz now)
{
	if (is_relay(post) || post->due == DT_NOEND)
		return DT_NOEND;

	board_each_seat (seat)
	{
		if (seat->post != post || !seat->listening)
			continue;
		if (now < post->due + REINFORCE_AFTER)
			return post->due + REINFORCE_AFTER;
		seat->listening = false;
		seat->woken = true;
		seat->rewind = Min(seat->rewind, post->due);
		SetLatch(seat->latch);
	}
	return DT_NOEND;
}

typedef enum Room
{
	ROOM_FREE,
	ROOM_NONE_FOR_KIND,
	ROOM_NONE,
} Room;

static Room
room_for(const Post *post)
{
	int limit = settings_max_workers > 0 ? settings_max_workers
										 : Max(max_worker_processes - SLOTS_LEFT_TO_OTHERS, 2);
	int workers = 0;
	int of_kind = 0;

	board_each_seat (seat)
	{
		workers += seat->post != NULL;
		of_kind += seat->post && is_relay(seat->post) == is_relay(post);
	}
	if (of_kind >= Max(limit - 1, 1))
		return ROOM_NONE_FOR_KIND;
	return workers >= Min(limit, board->nseats) ? ROOM_NONE : ROOM_FREE;
}

/* False if the server has no process slot left. */
static bool
launch(Post *post, TimestampTz now)
{
	Seat *seat = board->seats;
	uint64 ticket = ++board->tickets;
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "outbox_saga",
		.bgw_notify_pid = MyProcPid,
	};
	const char *kind = is_relay(post) ? "relay" : "executor";

	while (seat->post)
		seat++;

	snprintf(worker.bgw_function_name, BGW_MAXLEN, "outbox_%s_main", kind);
	snprintf(worker.bgw_type, BGW_MAXLEN, "outbox_saga %s", kind);
	snprintf(worker.bgw_name, BGW_MAXLEN, "outbox_saga %s for database %u", kind, post->database);
	worker.bgw_main_arg = Int32GetDatum(seat - board->seats);
	memcpy(worker.bgw_extra, &ticket, sizeof(ticket));

	if (!RegisterDynamicBackgroundWorker(&worker, &handles[seat - board->seats]))
		return false;

	*seat = (Seat){
		.post = post,
		.ticket = ticket,
		.stand_in =
			(post->unreachable && !is_relay(post)) || post->barred || post->role == WAKE_NO_ROLE,
		.seated_at = now,
		.busy_since = now,
		.rewind = DT_NOBEGIN,
	};
	return true;
}

/*
 * Ask one worker to make room for a post that has none: an idle one, else one
 * of several at a post, else the one that has had its turn the longest.
 */
static void
make_room(const Post *post, Room room, TimestampTz now)
{
	Seat *chosen = NULL;
	int chosen_rank = 0;

	board_each_seat (seat)
	{
		int rank;

		if (seat->post == NULL || seat->pid == 0 || seat->leave ||
			(room == ROOM_NONE_FOR_KIND && is_relay(seat->post) != is_relay(post)))
			continue;

		rank = seat->busy_since == DT_NOEND		   ? 3
			   : board_count_seats(seat->post) > 1 ? 2
			   : now - seat->seated_at >= TURN	   ? 1
												   : 0;
		if (rank > chosen_rank ||
			(chosen && rank == chosen_rank && seat->seated_at < chosen->seated_at))
		{
			chosen = seat;
			chosen_rank = rank;
		}
	}
	if (chosen)
	{
		chosen->leave = true;
		SetLatch(chosen->latch);
	}
}

void
launcher_free_slot(void)
{
	if (board == NULL)
		return;
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	make_room(NULL, ROOM_NONE, GetCurrentTimestamp());
	LWLockRelease(board->lock);
}

typedef struct Want
{
	Post *post;
	bool unserved;
	TimestampTz since;
} Want;

static int
compare_wants(const void *left, const void *right)
{
	const Want *a = left;
	const Want *b = right;

	if (a->unserved != b->unserved)
		return a->unserved ? -1 : 1;
	return timestamp_cmp_internal(a->since, b->since);
}

/*
 * An idle relay's post knows how far the log is durable, and a barred one that it is no
 * use to connect, so they stay while there is room.
 */
static bool
is_spare(const Post *post, TimestampTz now)
{
	return post->due == DT_NOEND && post->not_before <= now && !board_is_served(post) &&
		   (!(is_relay(post) || post->barred) || board->nposts >= CROWDED);
}

/* Seat workers where they are wanted, and return when to do it again. */
static TimestampTz
dispatch(TimestampTz now)
{
	static Want wants[BOARD_POSTS];
	int nwants = 0;
	int leaving = 0;
	TimestampTz next = DT_NOEND;

	board_each_post (post)
	{
		TimestampTz at;

		if (!OidIsValid(post->database))
			continue;
		at = rouse(post, now);
		next = Min(next, at);
		at = wanted_at(post, now);
		if (at <= now)
			wants[nwants++] = (Want){post, !board_is_served(post), at};
		else if (is_spare(post, now))
			board_forget(post);
		else
			next = Min(next, at);
	}
	qsort(wants, nwants, sizeof(Want), compare_wants);

	/* A worker that is slow to leave must not keep us from asking another. */
	board_each_seat (seat)
		leaving += seat->post && seat->leave && seat->busy_since == DT_NOEND;

	for (Want *want = wants; want < wants + nwants; want++)
	{
		Room room = room_for(want->post);

		if (room != ROOM_FREE || !launch(want->post, now))
		{
			if (want->unserved && --leaving < 0)
				make_room(want->post, room, now);
		}
		next = Min(next, now + REINFORCE_AFTER);
	}
	return next;
}

static void
step_down(int code, Datum arg)
{
	LWLockReleaseAll();
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board->launcher = NULL;
	LWLockRelease(board->lock);
}

void
outbox_launcher_main(Datum arg)
{
	TimestampTz next_survey = 0;
	List *unsurveyed = NIL;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	MemoryContextSwitchTo(TopMemoryContext);
	handles = palloc0(board->nseats * sizeof(BackgroundWorkerHandle *));
	before_shmem_exit(step_down, (Datum) 0);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz next = DT_NOEND;

		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
		if (now >= next_survey && unsurveyed == NIL)
		{
			unsurveyed = list_databases();
			next_survey = now + SURVEY_INTERVAL;
		}
		forget_lost_databases();

		LWLockAcquire(board->lock, LW_EXCLUSIVE);
		board->launcher = MyLatch;
		reap();
		unsurveyed = survey(unsurveyed, now);
		if (board->resurvey)
		{
			board->resurvey = false;
			next_survey = now;
			SetLatch(MyLatch);
		}
		if (settings_enabled)
			next = dispatch(GetCurrentTimestamp());
		board->watching = board->stirred;
		board->stirred = false;
		if (board->watching)
			next = Min(next, now + REINFORCE_AFTER);
		LWLockRelease(board->lock);

		next = Min(next, Max(next_survey, now + SECONDS(1)));
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 TimestampDifferenceMilliseconds(now, next),
						 compat_wait_event("OutboxLauncherMain"));
		ResetLatch(MyLatch);
	}
}
