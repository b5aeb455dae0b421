/*
 * delayed.c
 *		Messages that enter the log when they fall due.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/rows.h"
#include "log/buffer.h"
#include "log/delayed.h"
#include "worker/wake.h"

#define MAX_BYTES_PER_RELEASE (1024 * 1024)

PG_FUNCTION_INFO_V1(outbox_cancel);

/* The columns of outbox.delayed. */
enum
{
	DELAYED_ID,
	DELAYED_DUE_AT,
	DELAYED_LINE,
	DELAYED_COLUMNS,
};

static CatalogName delayed_table = CATALOG_NAME("outbox", "delayed");
static CatalogName id_index = CATALOG_NAME("outbox", "delayed_pkey");
static CatalogName due_index = CATALOG_NAME("outbox", "delayed_due");

/* The last transaction in which this backend added a message. */
static FullTransactionId added_in;

void
delayed_add(const Message *message, TimestampTz due)
{
	bool nulls[DELAYED_COLUMNS] = {false};
	Datum values[DELAYED_COLUMNS];
	Relation rel;

	if (TIMESTAMP_NOT_FINITE(due))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("deliver_at must not be infinity"),
				errhint("Give a time; outbox.cancel() withdraws the message until then."));
	PreventCommandIfReadOnly("outbox.publish()");
	PreventCommandIfParallelMode("outbox.publish()");

	values[DELAYED_ID] = id_to_datum(message->id);
	values[DELAYED_DUE_AT] = TimestampTzGetDatum(due);
	values[DELAYED_LINE] = PointerGetDatum(message_to_text(message));

	rel = rows_open(&delayed_table, RowExclusiveLock);
	rows_insert(rel, values, nulls);
	rows_close(rel);

	added_in = GetTopFullTransactionId();
	wake_after_transaction(WAKE_RELAY, due);
}

static TM_Result
delete_by_id(Datum id)
{
	TM_Result result = TM_Deleted;
	TM_FailureData failure;
	ScanKeyData key;
	RowScan *scan;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, id);
	scan = rows_scan(rows_open(&delayed_table, RowExclusiveLock), &id_index, NULL, 1, &key);
	if (rows_next(scan))
	{
		/* The relay skips the row while we hold it, and must look again if we roll back. */
		wake_after_transaction(WAKE_RELAY, DatumGetTimestampTz(rows_value(scan, DELAYED_DUE_AT)));
		result = table_tuple_delete(scan->rel, &scan->slot->tts_tid, GetCurrentCommandId(true),
									scan->snapshot, InvalidSnapshot, true, &failure, false);
	}
	rows_end_and_close(scan);
	return result;
}

/* A DELETE would take predicate locks, and so conflict with everybody who publishes. */
Datum
outbox_cancel(PG_FUNCTION_ARGS)
{
	Datum id = UUIDPGetDatum(arguments_uuid(fcinfo, 0, "id"));
	TM_Result result;

	PreventCommandIfReadOnly("outbox.cancel()");
	CommandCounterIncrement();
	do
		result = delete_by_id(id);
	while (result == TM_Updated);
	PG_RETURN_BOOL(result == TM_Ok);
}

static Slice
line_of(RowScan *scan)
{
	return slice_of_text(DatumGetTextPP(rows_value(scan, DELAYED_LINE)));
}

void
delayed_read_own(void (*consume)(Slice lines, void *arg), void *arg)
{
	Relation rel;
	RowScan *scan;

	if (!FullTransactionIdIsValid(added_in) ||
		!FullTransactionIdEquals(added_in, GetTopFullTransactionIdIfAny()))
		return;

	CommandCounterIncrement();
	rel = rows_open(&delayed_table, AccessShareLock);
	scan = rows_scan(rel, &due_index, NULL, 0, NULL);
	while (rows_next(scan))
	{
		HeapTuple tuple = ExecFetchSlotHeapTuple(scan->slot, false, NULL);

		if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data)))
			consume(line_of(scan), arg);
	}
	rows_end_and_close(scan);
}

/* A row that is locked is being cancelled or erased; whoever does that rewinds us to it. */
TimestampTz
delayed_release(TimestampTz now, TimestampTz rewind)
{
	static TimestampTz mark = DT_NOBEGIN; /* only dead rows lie before it */
	Relation rel;
	RowScan *scan;
	ScanKeyData key;
	int64 bytes = 0;

	mark = Min(mark, rewind);
	if (mark > now)
		return mark;

	rel = rows_open(&delayed_table, RowExclusiveLock);
	ScanKeyInit(&key, 1, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE, TimestampTzGetDatum(mark));
	scan = rows_scan(rel, &due_index, NULL, 1, &key);
	for (;;)
	{
		Message message;
		Slice line;

		mark = rows_next(scan) ? DatumGetTimestampTz(rows_value(scan, DELAYED_DUE_AT)) : DT_NOEND;
		if (mark > now || bytes >= MAX_BYTES_PER_RELEASE)
			break;
		if (!rows_try_lock(scan))
			continue;

		line = line_of(scan);
		bytes += line.len;
		message_parse(&line, &message);
		buffer_append(&message);
		rows_delete(rel, &scan->slot->tts_tid);
	}
	rows_end_and_close(scan);
	return mark;
}
