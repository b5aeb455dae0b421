/*
 * tally.c
 *		Counting each subscription's deliveries, and how long they took.
 *
 * The totals are in shared memory, so they cost no WAL, and start from zero with
 * the server.  A process adds to them once per transaction, at its commit: work
 * that is rolled back will be done again, and must not count twice.  The end of
 * a prepared transaction runs no callback, so for one PREPARE is the commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "common/backoff.h"
#include "delivery/tally.h"

#define TALLY_NAME "outbox_saga tallies"
#define MAX_TALLIES 4096
#define ALL_SUBSCRIPTIONS 0

const int64 tally_bounds[TALLY_BUCKETS - 1] = {
	MILLISECONDS(1),	2500,
	MILLISECONDS(5),	MILLISECONDS(10),
	MILLISECONDS(25),	MILLISECONDS(50),
	MILLISECONDS(100),	MILLISECONDS(250),
	MILLISECONDS(500),	SECONDS(1),
	MILLISECONDS(2500), SECONDS(5),
	SECONDS(10),		SECONDS(30),
	SECONDS(60),		SECONDS(300),
	SECONDS(3600),
};

typedef struct TallyKey
{
	Oid database;
	int32 subscription;
} TallyKey;

typedef struct Total
{
	TallyKey key;
	Tally tally;
} Total;

typedef struct Change
{
	TallyKey key;
	SubTransactionId made_in;
	bool forget;
	Tally tally;
} Change;

static HTAB *totals; /* NULL unless the library was preloaded */
static LWLock *lock;
static List *changes; /* oldest first, in TopTransactionContext */

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;
static object_access_hook_type next_access_hook;

void
tally_delivery(Tally *tally, const Message *message, TimestampTz now)
{
	int64 latency = Max(now - message->committed_at, 0);
	int bucket = 0;

	while (bucket < TALLY_BUCKETS - 1 && latency > tally_bounds[bucket])
		bucket++;
	tally->delivered[bucket]++;
	tally->seconds += (double) latency / USECS_PER_SEC;
}

static void
accumulate(Tally *sum, const Tally *tally)
{
	for (int i = 0; i < TALLY_BUCKETS; i++)
		sum->delivered[i] += tally->delivered[i];
	sum->seconds += tally->seconds;
	sum->failed += tally->failed;
	sum->unavailable += tally->unavailable;
}

/* A run of changes of one kind, as from a loop of acknowledgements, takes one entry. */
static Change *
change_for(Oid database, int32 subscription, bool forget)
{
	SubTransactionId current = GetCurrentSubTransactionId();
	Change *change = changes ? llast(changes) : NULL;
	MemoryContext caller;

	if (change && change->key.database == database && change->key.subscription == subscription &&
		change->made_in == current && change->forget == forget)
		return change;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	change = palloc(sizeof(Change));
	*change = (Change){{database, subscription}, current, .forget = forget};
	changes = lappend(changes, change);
	MemoryContextSwitchTo(caller);
	return change;
}

void
tally_add(int32 subscription, const Tally *tally)
{
	if (totals)
		accumulate(&change_for(MyDatabaseId, subscription, false)->tally, tally);
}

void
tally_forget(int32 subscription)
{
	if (totals)
		change_for(MyDatabaseId, subscription, true);
}

static bool
has_room(void)
{
	return hash_get_num_entries(totals) < MAX_TALLIES;
}

/* Runs after the commit, so it must raise no error. */
static void
apply(const Change *change)
{
	HASH_SEQ_STATUS scan;
	Total *total;
	bool found;

	if (!change->forget)
	{
		total = hash_search(totals, &change->key, has_room() ? HASH_ENTER_NULL : HASH_FIND, &found);
		if (total && found)
			accumulate(&total->tally, &change->tally);
		else if (total)
			total->tally = change->tally;
	}
	else if (change->key.subscription != ALL_SUBSCRIPTIONS)
		hash_search(totals, &change->key, HASH_REMOVE, NULL);
	else
	{
		hash_seq_init(&scan, totals);
		while ((total = hash_seq_search(&scan)) != NULL)
			if (total->key.database == change->key.database)
				hash_search(totals, &total->key, HASH_REMOVE, NULL);
	}
}

static void
end_transaction(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event == XACT_EVENT_ABORT)
		changes = NIL;
	if (changes == NIL || (event != XACT_EVENT_COMMIT && event != XACT_EVENT_PREPARE))
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	foreach (cell, changes)
		apply(lfirst(cell));
	LWLockRelease(lock);
	changes = NIL;
}

/* Subtransaction ids ascend, so this drops the changes of its children too. */
static void
end_subtransaction(SubXactEvent event, SubTransactionId ending, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && changes &&
		   ((Change *) llast(changes))->made_in >= ending)
		changes = list_delete_last(changes);
}

static void
note_drop(ObjectAccessType access, Oid class, Oid object, int column, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, class, object, column, arg);

	if (access == OAT_DROP && class == DatabaseRelationId)
		change_for(object, ALL_SUBSCRIPTIONS, true);

	/* Not catalog_extension(), which would cache the row that is about to go. */
	if (access == OAT_DROP && class == ExtensionRelationId &&
		object == get_extension_oid("outbox_saga", true))
		change_for(MyDatabaseId, ALL_SUBSCRIPTIONS, true);
}

bool
tally_read(int32 subscription, Tally *tally)
{
	TallyKey key = {MyDatabaseId, subscription};
	const Total *total;
	bool is_kept;

	if (totals == NULL)
		return false;

	LWLockAcquire(lock, LW_SHARED);
	total = hash_search(totals, &key, HASH_FIND, NULL);
	*tally = total ? total->tally : (Tally){.failed = 0};
	is_kept = total || has_room();
	LWLockRelease(lock);
	return is_kept;
}

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(hash_estimate_size(MAX_TALLIES, sizeof(Total)));
	RequestNamedLWLockTranche(TALLY_NAME, 1);
}

static void
attach_memory(void)
{
	HASHCTL info = {.keysize = sizeof(TallyKey), .entrysize = sizeof(Total)};

	if (next_startup_hook)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	lock = &GetNamedLWLockTranche(TALLY_NAME)->lock;
	totals = ShmemInitHash(TALLY_NAME, MAX_TALLIES, MAX_TALLIES, &info, HASH_ELEM | HASH_BLOBS);
	LWLockRelease(AddinShmemInitLock);
}

void
tally_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
	next_access_hook = object_access_hook;
	object_access_hook = note_drop;
	RegisterXactCallback(end_transaction, NULL);
	RegisterSubXactCallback(end_subtransaction, NULL);
}
