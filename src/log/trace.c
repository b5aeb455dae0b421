/*
 * trace.c
 *		One conversation in the log, with what caused what.
 *
 * A cause is named by the id under which other services know it, which for a
 * received message need not be a UUID.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "common/arguments.h"
#include "log/attributes.h"
#include "log/gate.h"
#include "log/scan.h"
#include "log/summary.h"

PG_FUNCTION_INFO_V1(outbox_trace_text);
PG_FUNCTION_INFO_V1(outbox_trace_uuid);

/* The columns of outbox.trace_entry, after those of outbox.message. */
enum
{
	COLUMN_CAUSED_BY = MESSAGE_COLUMNS,
	COLUMN_DEPTH,
	COLUMNS,
};

typedef struct Entry
{
	Message message;
	Slice event_id;
	char id_space[ID_TEXT_LEN];
	struct Entry *cause; /* if it is in this database */
	bool visited;
	int depth; /* -1 until it is in the result */
} Entry;

static Entry *
make_entry(const Message *message)
{
	Entry *entry = palloc(sizeof(Entry) + message_size(message));

	*entry = (Entry){.depth = -1};
	message_copy(&entry->message, message, (char *) (entry + 1));
	entry->event_id = attributes_event_id(&entry->message, entry->id_space);
	return entry;
}

static bool
is_name(Slice found, Slice name)
{
	return id_is_formatted(name) ? slice_is_in_any_case(found, name.data)
								 : found.data && slice_equals(found, name);
}

/* A conversation that nobody has named is known by the id of its first message. */
static bool
belongs(const Message *message, Slice name)
{
	char id[ID_TEXT_LEN];

	return message->origin != MESSAGE_ADDRESSED &&
		   (is_name(attributes_text(message->attributes, "correlationid"), name) ||
			is_name(attributes_event_id(message, id), name));
}

static int64
position_before(Slice name)
{
	pg_uuid_t id;

	if (!id_is_formatted(name))
		return 0;
	id = id_parse(name.data);
	return scan_position_before_id(&id);
}

static List *
collect(const char *name)
{
	Slice wanted = slice_of_cstring(name);
	LogScan *scan = scan_begin(position_before(wanted), GetActiveSnapshot());
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga trace", ALLOCSET_SMALL_SIZES);
	List *entries = NIL;
	Message message;

	scan->clue = message_clue(wanted, id_is_formatted(wanted));
	scan->terms = summary_term(wanted);
	scan->skip_holes = true;
	scan->limit = gate_limit();
	while (scan_next(scan, &message))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		bool found = belongs(&message, wanted);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		if (found)
			entries = lappend(entries, make_entry(&message));
	}
	MemoryContextDelete(scratch);
	scan_end(scan);
	return entries;
}

static int
compare_event_ids(const void *a, const void *b)
{
	Slice left = ((const Entry *) lfirst((const ListCell *) a))->event_id;
	Slice right = ((const Entry *) lfirst((const ListCell *) b))->event_id;

	return left.len != right.len ? left.len - right.len : memcmp(left.data, right.data, left.len);
}

static void
link_causes(List *entries)
{
	List *by_id = list_copy(entries);
	ListCell *cell;

	if (entries == NIL)
		return;
	qsort(by_id->elements, by_id->length, sizeof(ListCell), compare_event_ids);
	foreach (cell, entries)
	{
		Entry *entry = lfirst(cell);
		Entry wanted = {.event_id = attributes_text(entry->message.attributes, "causationid")};
		const ListCell *found = bsearch(&(ListCell){.ptr_value = &wanted}, by_id->elements,
										by_id->length, sizeof(ListCell), compare_event_ids);

		entry->cause = found ? lfirst(found) : NULL;
	}
}

static void
emit(ReturnSetInfo *result, const Entry *entry)
{
	Slice named = attributes_text(entry->message.attributes, "causationid");
	Datum values[COLUMNS] = {0};
	bool nulls[COLUMNS] = {0};

	message_columns(&entry->message, true, values, nulls);
	if (entry->cause)
		values[COLUMN_CAUSED_BY] = id_to_datum(entry->cause->message.id);
	else if (id_is_formatted(named))
		values[COLUMN_CAUSED_BY] = id_to_datum(id_parse(named.data));
	else
		nulls[COLUMN_CAUSED_BY] = true;
	values[COLUMN_DEPTH] = Int32GetDatum(entry->depth);
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/*
 * An effect can arrive from one database before its cause does from another.
 * Senders choose the ids, so causes may also run in a circle.
 */
static void
emit_with_causes(ReturnSetInfo *result, Entry *entry)
{
	List *chain = NIL;
	int depth;

	for (; entry && !entry->visited; entry = entry->cause)
	{
		entry->visited = true;
		chain = lappend(chain, entry);
	}
	for (depth = entry ? entry->depth : -1; chain != NIL; chain = list_delete_last(chain))
	{
		CHECK_FOR_INTERRUPTS();
		entry = llast(chain);
		entry->depth = ++depth;
		emit(result, entry);
	}
}

static Datum
trace_conversation(FunctionCallInfo fcinfo, const char *name)
{
	List *entries = collect(name);
	ListCell *cell;

	link_causes(entries);
	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, entries)
		emit_with_causes((ReturnSetInfo *) fcinfo->resultinfo, lfirst(cell));
	return (Datum) 0;
}

Datum
outbox_trace_text(PG_FUNCTION_ARGS)
{
	return trace_conversation(fcinfo,
							  TextDatumGetCString(arguments_require(fcinfo, 0, "correlation_id")));
}

Datum
outbox_trace_uuid(PG_FUNCTION_ARGS)
{
	char id[ID_TEXT_LEN + 1] = {0};

	id_format(DatumGetUUIDP(arguments_require(fcinfo, 0, "correlation_id")), id);
	return trace_conversation(fcinfo, id);
}
