/*
 * gate.c
 *		Nothing leaves the database before its commit is durable.
 *
 * Being visible does not make a commit durable: it may have been asynchronous,
 * or its wait for a standby may have been cancelled, or cut short by a restart.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/bufmgr.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/guc.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/backoff.h"
#include "log/gate.h"
#include "worker/wake.h"

#define READER_PATIENCE SECONDS(1)

static bool must_be_synchronous;

/*
 * The hint bit is set once the commit is flushed, or is no later than the page's
 * LSN.  So only together with a flushed page does it spare us the commit log.
 */
void
gate_flush_row(TupleTableSlot *slot)
{
	HeapTupleHeader tuple = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;
	Buffer buffer = ((BufferHeapTupleTableSlot *) slot)->buffer;
	XLogRecPtr page_lsn;
	TransactionId xmin;
	bool hinted;

	if (RecoveryInProgress())
		return;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	hinted = HeapTupleHeaderXminCommitted(tuple);
	xmin = HeapTupleHeaderGetXmin(tuple);
	page_lsn = BufferGetLSNAtomic(buffer);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

	if (!hinted || XLogNeedsFlush(page_lsn))
		XLogFlush(TransactionIdIsNormal(xmin) ? TransactionIdGetCommitLSN(xmin) : page_lsn);
}

bool
gate_has_standbys(void)
{
	return max_wal_senders > 0 && SyncRepStandbyNames && SyncRepStandbyNames[0] != '\0' &&
		   !RecoveryInProgress();
}

XLogRecPtr
gate_flush_all(void)
{
	XLogRecPtr lsn = GetXLogInsertRecPtr();

	/* On a fresh page, that points past a header which nobody has written yet. */
	if (XLogSegmentOffset(lsn, wal_segment_size) == SizeOfXLogLongPHD)
		lsn -= SizeOfXLogLongPHD;
	else if (lsn % XLOG_BLCKSZ == SizeOfXLogShortPHD)
		lsn -= SizeOfXLogShortPHD;
	XLogFlush(lsn);
	return lsn;
}

bool
gate_replicated(XLogRecPtr lsn)
{
	bool replicated;

	if (!gate_has_standbys())
		return true;
	LWLockAcquire(SyncRepLock, LW_SHARED);
	replicated = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] >= lsn;
	LWLockRelease(SyncRepLock);
	return replicated;
}

/* Polls, since the queue of SyncRepWaitForLSN() has no timeout and swallows cancels. */
bool
gate_pass(int64 timeout)
{
	TimestampTz start = GetCurrentTimestamp();
	XLogRecPtr lsn;

	if (RecoveryInProgress())
		return true;
	for (lsn = gate_flush_all(); !gate_replicated(lsn);)
	{
		int64 waited = GetCurrentTimestamp() - start;

		if (waited >= timeout)
			return false;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 Min(1 + waited / MILLISECONDS(10), 100), WAIT_EVENT_SYNC_REP);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	return true;
}

/* Not earlier, since a savepoint, a function's SET clause or the user could undo it. */
static void
raise_synchronous_commit(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT && must_be_synchronous &&
		synchronous_commit < SYNCHRONOUS_COMMIT_ON)
		set_config_option("synchronous_commit", "on", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
						  true, 0, false);
	must_be_synchronous = false;
}

void
gate_commit_synchronously(void)
{
	static bool registered = false;

	if (!registered)
		RegisterXactCallback(raise_synchronous_commit, NULL);
	registered = must_be_synchronous = true;
}

int64
gate_limit(void)
{
	if (!gate_has_standbys() || gate_pass(READER_PATIENCE))
		return PG_INT64_MAX;

	ereport(WARNING, errcode(ERRCODE_WARNING),
			errmsg("leaving out messages that may not have reached a synchronous standby"),
			errhint("Check pg_stat_replication and synchronous_standby_names."));
	return wake_get_durable();
}
