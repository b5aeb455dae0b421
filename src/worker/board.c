/*
 * board.c
 *		The shared memory in which backends, the launcher and the workers meet.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "worker/board.h"

#define BOARD_NAME "outbox_saga"

Board *board = NULL;
HTAB *board_prepared = NULL;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static const Backoff restart_backoff = {.first = MILLISECONDS(50), .max = SECONDS(10)};

static Size
board_size(void)
{
	return add_size(offsetof(Board, seats), mul_size(max_worker_processes, sizeof(Seat)));
}

static int
prepared_entries(void)
{
	return Max(max_prepared_xacts, 1);
}

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(board_size());
	RequestAddinShmemSpace(hash_estimate_size(prepared_entries(), sizeof(Prepared)));
	RequestNamedLWLockTranche(BOARD_NAME, 1);
}

static void
attach_memory(void)
{
	HASHCTL by_gid = {.keysize = GIDSIZE, .entrysize = sizeof(Prepared)};
	bool found;

	if (next_startup_hook)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	board = ShmemInitStruct(BOARD_NAME, board_size(), &found);
	if (!found)
	{
		memset(board, 0, board_size());
		board->lock = &GetNamedLWLockTranche(BOARD_NAME)->lock;
		board->nseats = max_worker_processes;
		for (int i = 0; i < BOARD_CHANNELS; i++)
			ConditionVariableInit(&board->progress[i]);
		for (int i = 0; i < BOARD_POSTS; i++)
			pg_atomic_init_u32(&board->posts[i].signalled, 0);
	}
	board_prepared = ShmemInitHash(BOARD_NAME " prepared", prepared_entries(), prepared_entries(),
								   &by_gid, HASH_ELEM | HASH_STRINGS | HASH_FIXED_SIZE);
	LWLockRelease(AddinShmemInitLock);
}

void
board_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
}

Post *
board_find(Oid database, Oid role)
{
	board_each_post (post)
		if (post->database == database && post->role == role)
			return post;
	return NULL;
}

static Post *
add_post(Oid database, Oid role)
{
	Post *post = board_find(InvalidOid, InvalidOid);

	if (post == NULL)
	{
		if (board->nposts == BOARD_POSTS)
			return NULL;
		post = &board->posts[board->nposts++];
	}
	post->database = database;
	post->role = role;
	post->due = DT_NOEND;
	return post;
}

/*
 * Post work that falls due at "due", which may be long past.  Returns NULL if
 * the board is full; the launcher's next survey then finds the work.
 */
Post *
board_wake(Oid database, Oid role, TimestampTz due, Occasion occasion)
{
	Post *post = board_find(database, role);
	TimestampTz now = GetCurrentTimestamp();
	bool taken_care_of = false;
	bool sooner;

	if (post == NULL && (post = add_post(database, role)) == NULL)
		return NULL;

	/* Posts are served in order of "due", so old work must not jump the queue. */
	sooner = Max(due, now) < post->due;
	if (sooner)
		post->due = Max(due, now);

	board_each_seat (seat)
	{
		if (seat->post != post)
			continue;
		seat->woken = true;
		seat->reconfigure |= occasion == OCCASION_RECONFIGURE;
		if (occasion != OCCASION_LOG)
			seat->rewind = Min(seat->rewind, due);
		if (seat->listening && !taken_care_of)
		{
			seat->listening = false;
			SetLatch(seat->latch);
			taken_care_of = true;
		}
		taken_care_of |= !OidIsValid(role);
	}
	if (sooner && !taken_care_of)
		board_call_launcher();
	return post;
}

int
board_count_seats(const Post *post)
{
	int workers = 0;

	board_each_seat (seat)
		workers += seat->post == post;
	return workers;
}

bool
board_is_served(const Post *post)
{
	return board_count_seats(post) > 0;
}

/* The post must have no worker. */
void
board_forget(Post *post)
{
	post->database = post->role = post->extension = InvalidOid;
	post->due = DT_NOEND;
	post->not_before = 0;
	post->failures = post->holder = post->casualty.owner = 0;
	post->unreachable = post->barred = post->doubted = post->outdated = false;
	pg_atomic_write_u32(&post->signalled, 0);
}

/* A worker that failed may have left anything undone, so others look again, from the start. */
void
board_vacate(Seat *seat, bool failed)
{
	Post *post = seat->post;

	seat->post = NULL;
	seat->pid = 0;
	if (seat->job.owner != 0)
	{
		post->casualty = seat->job;
		post->died_at = GetCurrentTimestamp();
	}

	/* Those who stay take over. */
	if (!failed && post->due != DT_NOEND)
		board_wake(post->database, post->role, post->due, OCCASION_WORK);
	if (failed)
	{
		post->failures++;
		post->not_before =
			GetCurrentTimestamp() + backoff_delay(&restart_backoff, post->failures, 0);
		board_wake(post->database, post->role, DT_NOBEGIN, OCCASION_WORK);
	}
	board_call_launcher();
}

void
board_call_launcher(void)
{
	if (board->launcher)
		SetLatch(board->launcher);
}
