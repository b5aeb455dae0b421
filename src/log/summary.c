/*
 * summary.c
 *		Ruling out spans of the log, so that a search need not read them.
 *
 * An index on anything but the position would be paid for by every writer.
 * Instead, housekeeping goes over the log some minutes behind them, and stores a
 * Bloom filter of one page for each span of a few thousand messages.
 *
 * A span has no hole and ends where a row does, so it never gains a message, and
 * to erase one only takes terms away.  Whatever has no summary is simply read.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "log/attributes.h"
#include "log/scan.h"
#include "log/summary.h"

/* A filter is full when half its bits are set.  Then one absent term in 4,096 seems present. */
#define FILTER_BYTES (BLCKSZ - 192)
#define FILTER_BITS (FILTER_BYTES * BITS_PER_BYTE)
#define BITS_PER_TERM 12

/* The relay does nothing else during a step, so a span is short even if its filter has room. */
#define SPAN_POSITIONS 4096
#define SPAN_BYTES (INT64CONST(4) * 1024 * 1024)
#define DELETIONS_PER_STEP 500

PG_FUNCTION_INFO_V1(outbox_summarize);
PG_FUNCTION_INFO_V1(outbox_spans);

/* The columns of outbox.summary. */
enum
{
	SUMMARY_LAST_SEQ,
	SUMMARY_AFTER,
	SUMMARY_FILTER,
	SUMMARY_COLUMNS,
};

typedef struct Filter
{
	uint8 bits[FILTER_BYTES];
	int set;
} Filter;

static CatalogName summary_table = CATALOG_NAME("outbox", "summary");
static CatalogName summary_index = CATALOG_NAME("outbox", "summary_pkey");

static uint64
hash_id(pg_uuid_t id)
{
	return hash_bytes_extended(id.data, UUID_LEN, 0);
}

/* Filters outlast pg_upgrade, and what slice_trim() takes for white space depends on the version.
 */
static Slice
trim_blanks(Slice value)
{
	while (value.len > 0 && (unsigned char) value.data[value.len - 1] <= ' ')
		value.len--;
	while (value.len > 0 && (unsigned char) value.data[0] <= ' ')
		value = (Slice){value.data + 1, value.len - 1};
	return value;
}

/* Whatever some search takes for equal hashes alike: ids in any case, and topics with spaces. */
static uint64
hash_term(Slice value)
{
	value = trim_blanks(value);
	return id_is_formatted(value)
			   ? hash_id(id_parse(value.data))
			   : hash_bytes_extended((const unsigned char *) value.data, value.len, 0);
}

static uint32
bit_of(uint64 term, uint32 n)
{
	uint32 hash = (uint32) term + n * (uint32) (term >> 32);

	return (uint32) ((uint64) hash * (uint64) FILTER_BITS >> 32);
}

static bool
has_term(const uint8 *bits, uint64 term)
{
	for (uint32 n = 0; n < BITS_PER_TERM; n++)
	{
		uint32 bit = bit_of(term, n);

		if (!(bits[bit / BITS_PER_BYTE] >> bit % BITS_PER_BYTE & 1))
			return false;
	}
	return true;
}

static void
add_term(Filter *filter, uint64 term)
{
	int fresh = 0;

	for (uint32 n = 0; n < BITS_PER_TERM; n++)
	{
		uint32 bit = bit_of(term, n);
		uint8 *byte = &filter->bits[bit / BITS_PER_BYTE];

		fresh += !(*byte >> bit % BITS_PER_BYTE & 1);
		*byte |= 1 << bit % BITS_PER_BYTE;
	}
	filter->set += fresh;
}

static void
add_value(Filter *filter, Slice value)
{
	if (value.data)
		add_term(filter, hash_term(value));
}

/* A topic also stands under each of its beginnings that ends in a dot, for "order.*". */
static void
add_message(Filter *filter, const Message *message)
{
	add_term(filter, hash_id(message->id));
	add_value(filter, message->key);
	add_value(filter, message->topic);
	for (int i = 0; i < message->topic.len; i++)
		if (message->topic.data[i] == '.')
			add_value(filter, (Slice){message->topic.data, i + 1});
	if (message->origin == MESSAGE_ADDRESSED)
		add_value(filter, message->address);
	add_value(filter, attributes_text(message->attributes, "correlationid"));
	add_value(filter, attributes_text(message->attributes, ATTRIBUTE_RECEIVED_ID));
}

List *
summary_term(Slice value)
{
	uint64 *term = palloc(sizeof(uint64));

	*term = hash_term(value);
	return list_make1(term);
}

List *
summary_terms_of_topics(const Topics *topics)
{
	List *terms = NIL;

	for (int i = 0; i < topics->count; i++)
	{
		Slice fixed = topics->patterns[i];
		const char *star = memchr(fixed.data, '*', fixed.len);

		if (star)
		{
			fixed.len = (int) (star - fixed.data);
			while (fixed.len > 0 && fixed.data[fixed.len - 1] != '.')
				fixed.len--;
		}
		if (fixed.len == 0)
			return NIL;
		terms = list_concat(terms, summary_term(fixed));
	}
	return terms;
}

static int64
last_of(RowScan *summaries)
{
	return DatumGetInt64(rows_value(summaries, SUMMARY_LAST_SEQ));
}

static bool
may_have_any(RowScan *summaries, List *terms)
{
	Slice filter = slice_of_text(DatumGetByteaPP(rows_value(summaries, SUMMARY_FILTER)));
	ListCell *cell;

	foreach (cell, terms)
		if (filter.len != FILTER_BYTES ||
			has_term((const uint8 *) filter.data, *(uint64 *) lfirst(cell)))
			return true;
	return false;
}

static RowScan *
scan_summaries(Relation rel, Snapshot snapshot, StrategyNumber strategy, int64 last_seq)
{
	ScanKeyData key;

	rows_key_int64(&key, 1, strategy, last_seq);
	return rows_scan(rel, &summary_index, snapshot, 1, &key);
}

int64
summary_skip(List *terms, Snapshot snapshot, int64 position, int64 limit, int64 *through)
{
	Relation rel = rows_open(&summary_table, AccessShareLock);
	RowScan *summaries = scan_summaries(rel, snapshot, BTGreaterStrategyNumber, position);

	*through = PG_INT64_MAX;
	while (position < limit && *through == PG_INT64_MAX && rows_next(summaries))
	{
		int64 after = DatumGetInt64(rows_value(summaries, SUMMARY_AFTER));

		if (after > position)
			*through = after;
		else if (may_have_any(summaries, terms))
			*through = last_of(summaries);
		else
			position = Min(last_of(summaries), limit);
	}
	rows_end(summaries);
	table_close(rel, AccessShareLock);
	return position;
}

static void
emit_span(FunctionCallInfo fcinfo, int64 after, int64 through)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	if (through > after)
		tuplestore_putvalues(result->setResult, result->setDesc,
							 (Datum[]){Int64GetDatum(after), Int64GetDatum(through)},
							 (bool[]){false, false});
}

/* (term, position): the ranges after the position that may have the term, neighbours joined. */
Datum
outbox_spans(PG_FUNCTION_ARGS)
{
	List *terms = summary_term(slice_of_text(PG_GETARG_TEXT_PP(0)));
	int64 start = PG_GETARG_INT64(1);
	int64 end = start;

	InitMaterializedSRF(fcinfo, 0);
	while (end < PG_INT64_MAX)
	{
		int64 through;
		int64 next = summary_skip(terms, GetActiveSnapshot(), end, PG_INT64_MAX, &through);

		if (next > end)
		{
			emit_span(fcinfo, start, end);
			start = next;
		}
		end = through;
	}
	emit_span(fcinfo, start, end);
	return (Datum) 0;
}

static bool
delete_through(Relation rel, int64 floor)
{
	RowScan *summaries = scan_summaries(rel, NULL, BTLessEqualStrategyNumber, floor);
	int deleted = 0;

	for (; deleted < DELETIONS_PER_STEP && rows_next(summaries); deleted++)
		rows_delete(rel, &summaries->slot->tts_tid);
	rows_end(summaries);
	return deleted > 0;
}

static int64
last_summarized(Relation rel, int64 floor)
{
	RowScan *summaries = scan_summaries(rel, NULL, BTGreaterStrategyNumber, floor);
	int64 last = rows_previous(summaries) ? last_of(summaries) : floor;

	rows_end(summaries);
	return last;
}

/* False if the scan meets a hole, or the end, before the span is complete. */
static bool
read_span(LogScan *scan, Filter *filter)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga summary", ALLOCSET_SMALL_SIZES);
	int64 end = scan->position + SPAN_POSITIONS;
	int64 bytes = 0;
	bool complete = false;
	Message message;

	while (!complete && scan_next(scan, &message))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		add_message(filter, &message);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		bytes += (int64) message_size(&message);
		complete = scan_is_between_rows(scan) &&
				   (filter->set >= FILTER_BITS / 2 || message.seq >= end || bytes >= SPAN_BYTES);
	}
	MemoryContextDelete(scratch);
	return complete;
}

static bool
summarize_next(Relation rel, LogScan *scan)
{
	int64 after = last_summarized(rel, scan->ring.floor);
	Filter filter = {0};

	scan_seek(scan, after);
	if (scan_head() - after < SPAN_POSITIONS || !read_span(scan, &filter))
		return false;
	rows_insert(rel,
				(Datum[]){
					[SUMMARY_LAST_SEQ] = Int64GetDatum(scan->position),
					[SUMMARY_AFTER] = Int64GetDatum(after),
					[SUMMARY_FILTER] = slice_to_text((Slice){(char *) filter.bits, FILTER_BYTES}),
				},
				(bool[SUMMARY_COLUMNS]){false});
	return true;
}

Datum
outbox_summarize(PG_FUNCTION_ARGS)
{
	Relation rel;
	LogScan *scan;
	bool stepped;

	PreventCommandIfReadOnly("outbox.maintain()");
	if (!ConditionalLockRelationOid(catalog_relid(&summary_table), ShareRowExclusiveLock))
		PG_RETURN_NULL();

	CommandCounterIncrement();
	rel = rows_open(&summary_table, NoLock);
	scan = scan_begin(0, NULL);
	stepped = delete_through(rel, scan->ring.floor) || summarize_next(rel, scan);
	scan_end(scan);
	rows_close(rel);
	PG_RETURN_BOOL(stepped);
}
