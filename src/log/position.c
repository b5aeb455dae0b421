/*
 * position.c
 *		Drawing positions in the log, and finding who may still hold some.
 *
 * The counter is an ordinary sequence, so that pg_dump and pg_upgrade carry it
 * along, but nextval() will not do for it.  That cannot draw a run of values at
 * once, and it would change the user's lastval() at every commit.  So this
 * advances the sequence's tuple by the same rules: the WAL runs some values
 * ahead of those handed out, and a crash skips the difference.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/rel.h"

#include "common/catalog.h"
#include "compat.h"
#include "log/position.h"

#define LOGGED_AHEAD 64

PG_FUNCTION_INFO_V1(outbox_last_drawn);

static CatalogName commit_lock = CATALOG_NAME("outbox", "_commit_lock");
static CatalogName sequence = CATALOG_NAME("outbox", "position");

typedef struct Counter
{
	Relation rel;
	Buffer buffer;
	HeapTupleHeader tuple;
	uint32 tuple_len;
	Form_pg_sequence_data data;
	int64 last_drawn;
} Counter;

static Counter
lock_counter(LOCKMODE lockmode, int buffer_lock)
{
	Counter counter = {.rel = relation_open(catalog_relid(&sequence), lockmode)};
	Page page;
	ItemId item;

	if (counter.rel->rd_rel->relkind != RELKIND_SEQUENCE)
		elog(ERROR, "\"%s\" is not a sequence", RelationGetRelationName(counter.rel));

	counter.buffer = ReadBuffer(counter.rel, 0);
	LockBuffer(counter.buffer, buffer_lock);
	page = BufferGetPage(counter.buffer);
	item = PageGetItemId(page, FirstOffsetNumber);
	counter.tuple = (HeapTupleHeader) PageGetItem(page, item);
	counter.tuple_len = ItemIdGetLength(item);
	counter.data = (Form_pg_sequence_data) ((char *) counter.tuple + counter.tuple->t_hoff);
	counter.last_drawn = counter.data->last_value - (counter.data->is_called ? 0 : 1);
	return counter;
}

static void
unlock_counter(Counter *counter)
{
	UnlockReleaseBuffer(counter->buffer);
	relation_close(counter->rel, NoLock);
}

/* Log the tuple as it is to be after a crash. */
static void
log_counter(Counter *counter, int64 last_value)
{
	xl_seq_rec record = {compat_relation_locator(counter->rel)};
	XLogRecPtr lsn;

	counter->data->last_value = last_value;
	counter->data->log_cnt = 0;

	XLogBeginInsert();
	XLogRegisterBuffer(0, counter->buffer, REGBUF_WILL_INIT);
	XLogRegisterData((char *) &record, sizeof(record));
	XLogRegisterData((char *) counter->tuple, counter->tuple_len);
	lsn = XLogInsert(RM_SEQ_ID, XLOG_SEQ_LOG);
	PageSetLSN(BufferGetPage(counter->buffer), lsn);
}

int64
position_draw(int64 count)
{
	Counter counter;
	int64 logged;

	/* A weak lock on a relation takes the lock manager's fast path. */
	LockRelationOid(catalog_relid(&commit_lock), RowExclusiveLock);

	counter = lock_counter(RowExclusiveLock, BUFFER_LOCK_EXCLUSIVE);
	logged = counter.data->log_cnt - count;

	START_CRIT_SECTION();
	MarkBufferDirty(counter.buffer);
	counter.data->is_called = true;

	/* Recovery would not replay a record from before the last checkpoint. */
	if (logged < 0 || PageGetLSN(BufferGetPage(counter.buffer)) <= GetRedoRecPtr())
	{
		logged = LOGGED_AHEAD;
		if (RelationNeedsWAL(counter.rel))
			log_counter(&counter, counter.last_drawn + count + logged);
	}
	counter.data->last_value = counter.last_drawn + count;
	counter.data->log_cnt = logged;
	END_CRIT_SECTION();

	unlock_counter(&counter);
	return counter.last_drawn + 1;
}

int64
position_last_drawn(void)
{
	Counter counter = lock_counter(AccessShareLock, BUFFER_LOCK_SHARE);

	unlock_counter(&counter);
	return counter.last_drawn;
}

VirtualTransactionId *
position_holders(int *count)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, catalog_relid(&commit_lock));
	return GetLockConflicts(&tag, ShareLock, count);
}

Datum
outbox_last_drawn(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(position_last_drawn());
}
