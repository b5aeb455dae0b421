/*
 * wake.c
 *		Telling workers about new work, and waiting for their progress.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/backoff.h"
#include "common/catalog.h"
#include "compat.h"
#include "worker/board.h"
#include "worker/wake.h"

#define RECHECK_INTERVAL MILLISECONDS(100)

/* What to do when the transaction ends. */
static struct
{
	bool log;
	bool reconfigure;
	uint32 announce; /* a bit for each subject */
	bool anything;	 /* it ends a prepared transaction, and nobody knows what that did */
	bool has_gid;
	char gid[GIDSIZE];
	List *calls; /* in TopTransactionContext */
} pending;

PG_FUNCTION_INFO_V1(outbox_reconfigure);
PG_FUNCTION_INFO_V1(outbox_wake);

static Post *
wake_locked(Oid role, TimestampTz due, Occasion occasion)
{
	Post *post;

	if (board == NULL)
		return NULL;
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	post = board_wake(MyDatabaseId, role, due, occasion);
	if (post && role == WAKE_RELAY && due <= GetCurrentTimestamp())
		pg_atomic_write_u32(&post->signalled, 1);
	LWLockRelease(board->lock);
	return post;
}

static void
wake_now(Oid role, TimestampTz due)
{
	wake_locked(role, due, OCCASION_WORK);
}

/*
 * Of all the commits between two passes of the relay, only the first takes the
 * lock.  The relay clears the flag before it takes its snapshot, so if we still
 * see it set after our commit, that snapshot will include us.
 */
static void
wake_relay(void)
{
	static Post *post = NULL;

	pg_memory_barrier();
	if (post && pg_atomic_read_u32(&post->signalled))
	{
		pg_read_barrier();
		if (post->database == MyDatabaseId)
			return;
	}
	post = wake_locked(WAKE_RELAY, GetCurrentTimestamp(), OCCASION_LOG);
}

/* Nobody can end the transaction before we are through, so the entry is in time. */
static void
leave_to_finisher(void)
{
	bool fits = !pending.reconfigure && !pending.anything &&
				list_length(pending.calls) <= BOARD_PREPARED_CALLS;
	Prepared *entry;
	ListCell *cell;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	entry = hash_search(board_prepared, pending.gid, fits ? HASH_ENTER_NULL : HASH_REMOVE, NULL);
	if (entry && fits)
	{
		entry->log = pending.log;
		entry->announce = pending.announce;
		entry->ncalls = 0;
		foreach (cell, pending.calls)
			entry->calls[entry->ncalls++] = *(Call *) lfirst(cell);
	}
	LWLockRelease(board->lock);
}

static void
at_prepare(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PREPARE)
		return;
	if (pending.has_gid)
		leave_to_finisher();
	memset(&pending, 0, sizeof(pending));
}

/*
 * The callback for a commit comes before its invalidations are sent and its locks
 * released.  A worker that was woken then could find nothing new, and sleep again.
 */
static void
after_transaction(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	ListCell *cell;

	if (phase != RESOURCE_RELEASE_AFTER_LOCKS ||
		CurrentResourceOwner != TopTransactionResourceOwner)
		return;

	if (pending.anything)
		wake_locked(WAKE_RELAY, DT_NOBEGIN, OCCASION_RECONFIGURE);
	else if (pending.reconfigure && is_commit)
		wake_locked(WAKE_RELAY, GetCurrentTimestamp(), OCCASION_RECONFIGURE);
	else if (pending.log)
		wake_relay();
	foreach (cell, pending.calls)
	{
		const Call *call = lfirst(cell);

		if (!call->only_if_due || call->due <= GetCurrentTimestamp())
			wake_now(call->role, call->due);
	}
	for (uint32 left = pending.anything ? PG_UINT32_MAX : pending.announce; left; left &= left - 1)
		wake_announce(pg_rightmost_one_pos32(left));
	memset(&pending, 0, sizeof(pending));
}

void
wake_init(void)
{
	RegisterXactCallback(at_prepare, NULL);
	RegisterResourceReleaseCallback(after_transaction, NULL);
}

static void
add_call(Oid role, TimestampTz due, bool only_if_due)
{
	MemoryContext caller;
	ListCell *cell;
	Call *call;

	foreach (cell, pending.calls)
	{
		call = lfirst(cell);
		if (call->role == role && call->only_if_due == only_if_due)
		{
			call->due = Min(call->due, due);
			return;
		}
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	call = palloc(sizeof(Call));
	*call = (Call){role, due, only_if_due};
	pending.calls = lappend(pending.calls, call);
	MemoryContextSwitchTo(caller);
}

void
wake_after_transaction(Oid role, TimestampTz due)
{
	add_call(role, due, false);
}

void
wake_if_due_after_transaction(Oid role, TimestampTz due)
{
	add_call(role, due, true);
}

void
wake_for_log(void)
{
	pending.log = true;
}

void
wake_when_prepared_as(const char *gid)
{
	strlcpy(pending.gid, gid, GIDSIZE);
	pending.has_gid = true;
}

void
wake_for_prepared(const char *gid)
{
	Prepared *entry;
	Prepared prepared = {0};

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	entry = hash_search(board_prepared, gid, HASH_REMOVE, NULL);
	if (entry)
		prepared = *entry;
	LWLockRelease(board->lock);

	pending.anything |= entry == NULL && OidIsValid(catalog_extension());
	pending.log |= prepared.log;
	pending.announce |= prepared.announce;
	for (int i = 0; i < prepared.ncalls; i++)
		wake_after_transaction(prepared.calls[i].role, prepared.calls[i].due);
}

/* A trigger for the tables that processes keep in memory. */
Datum
outbox_reconfigure(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	CacheInvalidateRelcache(((TriggerData *) fcinfo->context)->tg_relation);
	pending.reconfigure = true;
	return PointerGetDatum(NULL);
}

Datum
outbox_wake(PG_FUNCTION_ARGS)
{
	wake_after_transaction(PG_GETARG_OID(0), PG_GETARG_TIMESTAMPTZ(1));
	PG_RETURN_VOID();
}

int
wake_subject(const pg_uuid_t *id)
{
	StaticAssertStmt(BOARD_CHANNELS == 32, "each subject needs its bit in a uint32");
	return WAKE_DELIVERY + 1 + id->data[UUID_LEN - 1] % (BOARD_CHANNELS - 1);
}

static ConditionVariable *
progress_channel(int subject)
{
	return &board->progress[(MyDatabaseId + subject) % BOARD_CHANNELS];
}

void
wake_announce(int subject)
{
	if (board)
		ConditionVariableBroadcast(progress_channel(subject));
}

void
wake_announce_after_transaction(int subject)
{
	pending.announce |= 1U << subject;
}

bool
wake_await(int subject, bool (*check)(void *), void *arg, int64 timeout)
{
	TimestampTz deadline = GetCurrentTimestamp() + timeout;
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool holds;

	/* The first sleep only joins the queue, so no announcement slips by. */
	while (!(holds = check(arg)))
	{
		TimestampTz now = GetCurrentTimestamp();
		long sleep = TimestampDifferenceMilliseconds(now, Min(deadline, now + RECHECK_INTERVAL));

		if (now >= deadline)
			break;
		MemoryContextReset(scratch);
		if (board)
			ConditionVariableTimedSleep(progress_channel(subject), sleep,
										compat_wait_event("OutboxProgress"));
		else
		{
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, sleep,
							 compat_wait_event("OutboxProgress"));
			ResetLatch(MyLatch);
		}
		CHECK_FOR_INTERRUPTS();
	}
	ConditionVariableCancelSleep();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return holds;
}

int64
wake_get_durable(void)
{
	Oid extension = catalog_extension();
	int64 position = 0;
	Post *post;

	if (board == NULL)
		return 0;
	LWLockAcquire(board->lock, LW_SHARED);
	post = board_find(MyDatabaseId, WAKE_RELAY);
	if (post && post->extension == extension)
		position = post->durable;
	LWLockRelease(board->lock);
	return position;
}

void
wake_set_durable(int64 position)
{
	Oid extension = catalog_extension();
	Post *post;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	post = board_find(MyDatabaseId, WAKE_RELAY);
	post->extension = extension;
	post->durable = position;
	LWLockRelease(board->lock);
}
