/*
 * aside.c
 *		Storing the messages that are set aside, and the holds on their strands.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/expandeddatum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "delivery/aside.h"

#define MAX_ERROR_BYTES 1000

/* The columns of outbox.aside. */
enum
{
	ASIDE_SUBSCRIPTION,
	ASIDE_STRAND,
	ASIDE_SEQ,
	ASIDE_ID,
	ASIDE_COMMITTED_AT,
	ASIDE_LINE,
	ASIDE_COLUMNS,
};

/* The columns of outbox.hold. */
enum
{
	HOLD_SUBSCRIPTION,
	HOLD_STRAND,
	HOLD_SEQ,
	HOLD_DUE_AT,
	HOLD_ATTEMPTS,
	HOLD_SPENT,
	HOLD_TRIED_AT,
	HOLD_FAILED_AT,
	HOLD_LAST_ERROR,
	HOLD_COLUMNS,
};

static CatalogName aside_table = CATALOG_NAME("outbox", "aside");
static CatalogName aside_index = CATALOG_NAME("outbox", "aside_pkey");
static CatalogName id_index = CATALOG_NAME("outbox", "aside_by_id");
static CatalogName hold_table = CATALOG_NAME("outbox", "hold");
static CatalogName hold_index = CATALOG_NAME("outbox", "hold_pkey");

/* Both primary keys start with the subscription and the strand. */
static void
make_keys(ScanKey keys, int32 subscription, int64 strand)
{
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(subscription));
	rows_key_int64(&keys[1], 2, BTEqualStrategyNumber, strand);
}

static RowScan *
scan_messages(int32 subscription, int64 strand, int64 from, int nkeys)
{
	ScanKeyData keys[3];

	make_keys(keys, subscription, strand);
	rows_key_int64(&keys[2], 3, BTGreaterEqualStrategyNumber, from);
	CommandCounterIncrement();
	return rows_scan(rows_open(&aside_table, RowExclusiveLock), &aside_index, NULL, nkeys, keys);
}

RowScan *
aside_scan_strand(int32 subscription, int64 strand, int64 from)
{
	return scan_messages(subscription, strand, from, 3);
}

RowScan *
aside_scan_all(int32 subscription)
{
	return scan_messages(subscription, 0, 0, 1);
}

RowScan *
aside_scan_id(int32 subscription, const pg_uuid_t *id)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_UUID_EQ, PointerGetDatum(id));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(subscription));
	CommandCounterIncrement();
	return rows_scan(rows_open(&aside_table, RowExclusiveLock), &id_index, NULL, 2, keys);
}

int64
aside_strand(RowScan *scan)
{
	return DatumGetInt64(rows_value(scan, ASIDE_STRAND));
}

int64
aside_seq(RowScan *scan)
{
	return DatumGetInt64(rows_value(scan, ASIDE_SEQ));
}

const pg_uuid_t *
aside_id(RowScan *scan)
{
	return DatumGetUUIDP(rows_value(scan, ASIDE_ID));
}

Size
aside_size(RowScan *scan)
{
	return toast_raw_datum_size(rows_value(scan, ASIDE_LINE));
}

void
aside_message(RowScan *scan, Message *message)
{
	Slice line = slice_of_text(DatumGetTextPP(rows_value(scan, ASIDE_LINE)));

	message_parse(&line, message);
	message->seq = aside_seq(scan);
	message->committed_at = DatumGetTimestampTz(rows_value(scan, ASIDE_COMMITTED_AT));
}

TimestampTz
aside_created_at(RowScan *scan)
{
	MemoryContext fetched =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga line", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(fetched);
	Message message;

	aside_message(scan, &message);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(fetched);
	return message.created_at;
}

/* A line as an expanded object, so that its payload is copied only once, into the tuple. */
typedef struct Line
{
	ExpandedObjectHeader header;
	text *bare; /* without the payload, which goes before the final line feed */
	Slice payload;
} Line;

static Size
line_size(ExpandedObjectHeader *header)
{
	Line *line = (Line *) header;

	return VARSIZE(line->bare) + line->payload.len;
}

static void
line_flatten(ExpandedObjectHeader *header, void *result, Size size)
{
	Line *line = (Line *) header;
	Size before = VARSIZE(line->bare) - 1;
	char *out = result;

	memcpy(out, line->bare, before);
	memcpy(out + before, line->payload.data, line->payload.len);
	out[size - 1] = '\n';
	SET_VARSIZE(out, size);
}

static Datum
line_init(Line *line, const Message *message)
{
	static const ExpandedObjectMethods methods = {line_size, line_flatten};
	Message bare = *message;

	bare.payload.len = 0;
	line->bare = message_to_text(&bare);
	line->payload = message->payload;
	EOH_init_header(&line->header, &methods, CurrentMemoryContext);
	return EOHPGetRODatum(&line->header);
}

void
aside_insert(int32 subscription, int64 strand, const Message *message)
{
	Relation rel = rows_open(&aside_table, RowExclusiveLock);
	Line line;
	bool nulls[ASIDE_COLUMNS] = {false};
	Datum values[ASIDE_COLUMNS] = {
		[ASIDE_SUBSCRIPTION] = Int32GetDatum(subscription),
		[ASIDE_STRAND] = Int64GetDatum(strand),
		[ASIDE_SEQ] = Int64GetDatum(message->seq),
		[ASIDE_ID] = UUIDPGetDatum(&message->id),
		[ASIDE_COMMITTED_AT] = TimestampTzGetDatum(message->committed_at),
		[ASIDE_LINE] = line_init(&line, message),
	};

	rows_insert(rel, values, nulls);
	rows_close(rel);
	pfree(line.bare);
}

void
aside_delete(int32 subscription, int64 strand, int64 seq)
{
	RowScan *scan = aside_scan_strand(subscription, strand, seq);

	if (rows_next(scan) && aside_seq(scan) == seq)
		rows_delete(scan->rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
}

RowScan *
aside_scan_holds(int32 subscription, Snapshot snapshot)
{
	ScanKeyData keys[2];

	make_keys(keys, subscription, 0);
	return rows_scan(rows_open(&hold_table, AccessShareLock), &hold_index, snapshot, 1, keys);
}

HoldRow
aside_hold(RowScan *scan)
{
	return (HoldRow){
		.strand = DatumGetInt64(rows_value(scan, HOLD_STRAND)),
		.seq = DatumGetInt64(rows_value(scan, HOLD_SEQ)),
		.due = DatumGetTimestampTz(rows_value(scan, HOLD_DUE_AT)),
		.attempts = DatumGetInt64(rows_value(scan, HOLD_ATTEMPTS)),
		.spent = DatumGetInt64(rows_value(scan, HOLD_SPENT)),
		.tried_at = DatumGetTimestampTz(rows_value(scan, HOLD_TRIED_AT)),
	};
}

RowScan *
aside_scan_hold(int32 subscription, int64 strand)
{
	ScanKeyData keys[2];

	make_keys(keys, subscription, strand);
	CommandCounterIncrement();
	return rows_scan(rows_open(&hold_table, RowExclusiveLock), &hold_index, NULL, 2, keys);
}

void
aside_store_hold(int32 subscription, const HoldRow *hold, const char *error)
{
	RowScan *scan = aside_scan_hold(subscription, hold->strand);
	bool nulls[HOLD_COLUMNS] = {[HOLD_FAILED_AT] = !error, [HOLD_LAST_ERROR] = !error};
	Datum values[HOLD_COLUMNS] = {
		[HOLD_SUBSCRIPTION] = Int32GetDatum(subscription),
		[HOLD_STRAND] = Int64GetDatum(hold->strand),
		[HOLD_SEQ] = Int64GetDatum(hold->seq),
		[HOLD_DUE_AT] = TimestampTzGetDatum(hold->due),
		[HOLD_ATTEMPTS] = Int64GetDatum(hold->attempts),
		[HOLD_SPENT] = Int64GetDatum(hold->spent),
		[HOLD_TRIED_AT] = TimestampTzGetDatum(hold->tried_at),
		[HOLD_FAILED_AT] = TimestampTzGetDatum(GetCurrentTimestamp()),
	};

	if (error)
		values[HOLD_LAST_ERROR] = slice_to_text(
			(Slice){error, pg_mbcliplen(error, (int) strlen(error), MAX_ERROR_BYTES)});

	if (rows_next(scan))
		rows_update(scan->rel, &scan->slot->tts_tid, values, nulls);
	else
		rows_insert(scan->rel, values, nulls);
	rows_end_and_close(scan);
}

void
aside_delete_hold(int32 subscription, int64 strand)
{
	RowScan *scan = aside_scan_hold(subscription, strand);

	if (rows_next(scan))
		rows_delete(scan->rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
}
