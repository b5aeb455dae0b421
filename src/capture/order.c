/*
 * order.c
 *		Publishing a row's events in the order of its changes.
 *
 * AFTER triggers fire when their statement ends.  If a trigger or a function
 * changes a row that the statement around it has changed too, the inner
 * statement ends first, and we hear of the second change before the first.
 *
 * So we count the writing statements in progress.  From the first inner event
 * that might have overtaken another, events are held back until the outermost
 * statement ends, and then sorted by the command that made the change.
 *
 * An outer statement has a lower command ID than those inside it, though it may
 * write after them: think of a BEFORE INSERT trigger that deletes the row with
 * the same key.  It cannot see their versions, so all that it can owe them is a
 * key that they have vacated.  We note those, and a change that takes a key ranks
 * no lower than the one that made way for it.  If that one may go uncaptured, the end
 * of each version that we hear of stands in for it.
 *
 * A version that is still current when we hear of it has been overtaken by
 * nothing, so unless it has left a key behind, its event simply ranks as of now.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "tcop/utility.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#include "capture/order.h"
#include "log/buffer.h"

typedef enum HeldColumn
{
	HELD_RANK,
	HELD_ARRIVAL,
	HELD_XID, /* of the subtransaction, which may yet roll back */
	HELD_LINE,
	HELD_COLUMNS,
} HeldColumn;

/* A change that left a key free, or may have. */
typedef struct Vacancy
{
	CommandId rank;
	TransactionId xid;
} Vacancy;

typedef struct VacatedKey
{
	uint64 hash; /* of the table and the key */
	int count;
	Vacancy *vacancies; /* by rank; a key that is not unique can have many */
} VacatedKey;

/* It lives in a child of TopTransactionContext. */
typedef struct Held
{
	MemoryContext context;
	Tuplesortstate *sort;
	TupleTableSlot *slot;
	int64 arrivals;
	HTAB *vacated;
	SubTransactionId since;
	bool broken; /* an error, such as a full disk, struck inside the sort */
} Held;

static Held *held;
static int writers;
static uint64 truncations;

static ExecutorRun_hook_type next_run;
static ExecutorFinish_hook_type next_finish;
static ProcessUtility_hook_type next_utility;

static void
start_holding(void)
{
	static const Oid types[HELD_COLUMNS] = {INT8OID, INT8OID, XIDOID, TEXTOID};
	AttrNumber keys[] = {HELD_RANK + 1, HELD_ARRIVAL + 1};
	Oid operators[] = {Int8LessOperator, Int8LessOperator};
	Oid collations[] = {InvalidOid, InvalidOid};
	bool nulls_first[] = {false, false};
	MemoryContext context =
		AllocSetContextCreate(TopTransactionContext, "outbox_saga held", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TupleDesc desc = CreateTemplateTupleDesc(HELD_COLUMNS);
	HASHCTL hash = {.keysize = sizeof(uint64), .entrysize = sizeof(VacatedKey), .hcxt = context};
	Held *fresh = palloc0(sizeof(Held));

	for (int i = 0; i < HELD_COLUMNS; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL, types[i], -1, 0);
	fresh->context = context;
	fresh->since = GetCurrentSubTransactionId();
	fresh->vacated =
		hash_create("outbox_saga vacated keys", 8, &hash, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	fresh->slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	fresh->sort = tuplesort_begin_heap(desc, lengthof(keys), keys, operators, collations,
									   nulls_first, work_mem, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(caller);
	held = fresh;
}

static void
stop_holding(void)
{
	Held *ending = held;

	held = NULL;
	if (ending->broken)
		return; /* its memory and files go with the transaction */
	tuplesort_end(ending->sort);
	MemoryContextDelete(ending->context);
}

/* Begin to use the sort.  Its files must outlive the current subtransaction. */
static ResourceOwner
enter_sort(void)
{
	ResourceOwner caller = CurrentResourceOwner;

	if (held->broken)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not publish captured changes after an earlier error"),
				errhint("Run the statement again."));
	held->broken = true;
	CurrentResourceOwner = TopTransactionResourceOwner;
	return caller;
}

static void
leave_sort(ResourceOwner caller)
{
	CurrentResourceOwner = caller;
	held->broken = false;
}

static void
hold(const Message *message, CommandId rank)
{
	TupleTableSlot *slot = ExecClearTuple(held->slot);
	StringInfoData line;
	ResourceOwner caller;

	initStringInfo(&line);
	message_write(&line, message);
	slot->tts_values[HELD_RANK] = Int64GetDatum(rank);
	slot->tts_values[HELD_ARRIVAL] = Int64GetDatum(held->arrivals++);
	slot->tts_values[HELD_XID] = TransactionIdGetDatum(GetCurrentTransactionId());
	slot->tts_values[HELD_LINE] = slice_to_text(slice_of_buffer(&line));
	memset(slot->tts_isnull, false, HELD_COLUMNS * sizeof(bool));

	caller = enter_sort();
	tuplesort_puttupleslot(held->sort, ExecStoreVirtualTuple(slot));
	leave_sort(caller);
}

static void
release(void)
{
	TupleTableSlot *slot = held->slot;
	ResourceOwner owner = enter_sort();
	MemoryContext scratch =
		AllocSetContextCreate(held->context, "outbox_saga event", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	tuplesort_performsort(held->sort);
	while (tuplesort_gettupleslot(held->sort, true, false, slot, NULL))
	{
		slot_getallattrs(slot);
		if (TransactionIdIsCurrentTransactionId(DatumGetTransactionId(slot->tts_values[HELD_XID])))
		{
			Slice line = slice_of_text(DatumGetTextPP(slot->tts_values[HELD_LINE]));
			Message message;

			message_parse(&line, &message);
			buffer_append(&message);
			MemoryContextReset(scratch);
		}
	}
	MemoryContextSwitchTo(caller);
	leave_sort(owner);
	stop_holding();
}

/* The command that has updated or deleted a version of ours; InvalidCommandId if none has. */
static CommandId
find_end(Relation rel, HeapTuple version)
{
	HeapTupleData tuple = {.t_self = version->t_self};
	CommandId end = InvalidCommandId;
	Buffer buffer;

	if (!heap_fetch(rel, SnapshotSelf, &tuple, &buffer, true) && BufferIsValid(buffer))
		end = HeapTupleHeaderGetCmax(tuple.t_data);
	if (BufferIsValid(buffer))
		ReleaseBuffer(buffer);
	return end;
}

static uint64
hash_key(Oid table, Slice key)
{
	return hash_bytes_extended((const unsigned char *) key.data, key.len, table);
}

static int
count_below(const VacatedKey *entry, CommandId rank)
{
	int low = 0;
	int high = entry->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (entry->vacancies[middle].rank < rank)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void
note_vacancy(Oid table, Slice key, CommandId rank)
{
	uint64 hash = hash_key(table, key);
	Vacancy vacancy = {rank, GetCurrentTransactionId()};
	bool found;
	VacatedKey *entry = hash_search(held->vacated, &hash, HASH_ENTER, &found);
	Vacancy *place;
	int below;

	if (!found)
		*entry = (VacatedKey){.hash = hash};
	below = count_below(entry, rank);

	/* One that stands now can only roll back together with ours. */
	if (found && below < entry->count && entry->vacancies[below].rank == rank)
	{
		if (!TransactionIdIsCurrentTransactionId(entry->vacancies[below].xid))
			entry->vacancies[below] = vacancy;
		return;
	}

	/* The room doubles at each power of two. */
	if (entry->count == 0)
		entry->vacancies = MemoryContextAlloc(held->context, sizeof(Vacancy));
	else if ((entry->count & (entry->count - 1)) == 0)
		entry->vacancies = repalloc_huge(entry->vacancies, sizeof(Vacancy) * 2 * entry->count);
	place = &entry->vacancies[below];
	memmove(place + 1, place, sizeof(Vacancy) * (entry->count++ - below));
	*place = vacancy;
}

/* The rank of the change that made way for a version.  Those from its end on came after it. */
static CommandId
rank_vacancy(Oid table, Slice key, CommandId end)
{
	uint64 hash = hash_key(table, key);
	VacatedKey *entry = hash_search(held->vacated, &hash, HASH_FIND, NULL);

	for (int i = entry ? count_below(entry, end) : 0; i-- > 0;)
		if (TransactionIdIsCurrentTransactionId(entry->vacancies[i].xid))
			return entry->vacancies[i].rank;
	return FirstCommandId;
}

static bool
is_heap(Relation rel)
{
	return rel->rd_tableam == GetHeapamTableAmRoutine();
}

static CommandId
rank_change(const Change *change, Slice key)
{
	CommandId end;
	CommandId rank;

	if (!is_heap(change->rel) || (!change->old && !change->new))
		return GetCurrentCommandId(false);
	if (!change->new)
		return HeapTupleHeaderGetCmax(change->old->t_data);

	end = find_end(change->rel, change->new);
	if (end == InvalidCommandId && !change->vacated)
		return GetCurrentCommandId(false);

	/* What COPY FREEZE wrote keeps no command ID, but its table was empty before. */
	rank = HeapTupleHeaderXminFrozen(change->new->t_data)
			   ? FirstCommandId
			   : HeapTupleHeaderGetCmin(change->new->t_data);
	if (key.data && (!change->old || change->vacated))
	{
		CommandId made_way = rank_vacancy(change->table, key, end);

		rank = Max(rank, made_way);
	}
	return rank;
}

/* Only a change to another transaction's version, under its key, has nothing before it for sure. */
static bool
may_have_overtaken(const Change *change)
{
	return writers > 1 && is_heap(change->rel) &&
		   (!change->old || (change->new && change->vacated) ||
			TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmin(change->old->t_data)));
}

void
order_publish(const Message *message, const Change *change)
{
	if (held == NULL && may_have_overtaken(change))
		start_holding();

	if (held)
	{
		CommandId rank = rank_change(change, message->key);

		if (change->vacated && change->vacated->data)
			note_vacancy(change->table, *change->vacated, rank);
		if (change->may_vacate_unseen && message->key.data && is_heap(change->rel))
		{
			CommandId end = find_end(change->rel, change->new);

			note_vacancy(change->table, message->key,
						 end == InvalidCommandId ? GetCurrentCommandId(false) : end);
		}
		hold(message, rank);
	}
	else
		buffer_append(message);
}

uint64
order_count_truncations(void)
{
	return truncations;
}

/* Run "call", counted as a writer if it is one. */
#define COUNTING_WRITER(writes, call)                                                              \
	do                                                                                             \
	{                                                                                              \
		if (!(writes))                                                                             \
		{                                                                                          \
			call;                                                                                  \
			break;                                                                                 \
		}                                                                                          \
		writers++;                                                                                 \
		PG_TRY();                                                                                  \
		call;                                                                                      \
		PG_FINALLY();                                                                              \
		writers--;                                                                                 \
		PG_END_TRY();                                                                              \
	} while (0)

static bool
query_writes(const QueryDesc *query)
{
	return query->operation != CMD_SELECT || query->plannedstmt->hasModifyingCTE;
}

static void
executor_run(COMPAT_EXECUTOR_RUN_PARAMETERS)
{
	COUNTING_WRITER(query_writes(query),
					(next_run ? next_run : standard_ExecutorRun)(COMPAT_EXECUTOR_RUN_ARGUMENTS));
}

static void
executor_finish(QueryDesc *query)
{
	COUNTING_WRITER(query_writes(query),
					(next_finish ? next_finish : standard_ExecutorFinish)(query));
	if (held && writers == 0)
		release();
}

static void
process_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	bool writes =
		IsA(planned->utilityStmt, CopyStmt) && ((CopyStmt *) planned->utilityStmt)->is_from;

	truncations += IsA(planned->utilityStmt, TruncateStmt);
	COUNTING_WRITER(writes, (next_utility ? next_utility : standard_ProcessUtility)(
								planned, query, read_only_tree, context, params, environment, dest,
								completion));
	if (writes && held && writers == 0)
		release();
}

/* If all that we hold has rolled back, there is nothing left to sort. */
static void
at_subtransaction_end(SubXactEvent event, SubTransactionId self, SubTransactionId parent, void *arg)
{
	if (held && event == SUBXACT_EVENT_ABORT_SUB && self <= held->since)
		stop_holding();
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	/* Code that drives the executor by itself may pass none of our hooks. */
	if (held && (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE))
		release();
	held = NULL;
}

/* Callbacks run newest first, so this must come after the log's write_init(). */
void
order_init(void)
{
	next_run = ExecutorRun_hook;
	ExecutorRun_hook = executor_run;
	next_finish = ExecutorFinish_hook;
	ExecutorFinish_hook = executor_finish;
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
