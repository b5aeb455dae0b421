/*
 * subscription.c
 *		A subscription's definition, and its lock.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/fmgroids.h"

#include "common/arguments.h"
#include "common/rows.h"
#include "delivery/subscription.h"
#include "log/attributes.h"

PG_FUNCTION_INFO_V1(outbox_subscription_id);
PG_FUNCTION_INFO_V1(outbox_lock_subscription);

/* The columns of outbox.subscription. */
enum
{
	COLUMN_ID,
	COLUMN_NAME,
	COLUMN_TOPICS,
	COLUMN_MATCH,
	COLUMN_KIND,
	COLUMN_OPTIONS,
	COLUMN_RETRY,
	COLUMN_FORWARD,
	COLUMN_PAUSED,
	COLUMN_REVISION,
	COLUMN_REPLAYS,
	COLUMN_ADDRESS,
	COLUMN_FORMER,
};

/* The attributes of outbox._former_filter. */
enum
{
	FORMER_TOPICS,
	FORMER_MATCH,
	FORMER_FORWARD,
	FORMER_THROUGH,
	FORMER_REPLAYED_AFTER,
	FORMER_ATTRIBUTES,
};

typedef struct FormerFilter
{
	SubscriptionFilter filter;
	int64 through;
	int64 replayed_after;
} FormerFilter;

static CatalogName table = CATALOG_NAME("outbox", "subscription");
static CatalogName id_index = CATALOG_NAME("outbox", "subscription_pkey");
static CatalogName name_index = CATALOG_NAME("outbox", "subscription_name_key");

static SubscriptionState
read_state(const TupleTableSlot *row)
{
	return (SubscriptionState){
		.paused = DatumGetBool(row->tts_values[COLUMN_PAUSED]),
		.revision = DatumGetInt64(row->tts_values[COLUMN_REVISION]),
		.replays = DatumGetInt64(row->tts_values[COLUMN_REPLAYS]),
	};
}

static SubscriptionFilter
read_filter(Datum topics, Datum match, bool has_match, Datum forward)
{
	return (SubscriptionFilter){
		.topics = topics_compile(slice_of_text(DatumGetTextPP(topics))),
		.match = has_match ? slice_of_cstring(TextDatumGetCString(match)) : (Slice){0},
		.forward = DatumGetBool(forward),
	};
}

static FormerFilter *
read_former(HeapTupleHeader value)
{
	FormerFilter *former = palloc(sizeof(FormerFilter));
	Datum values[FORMER_ATTRIBUTES];
	bool nulls[FORMER_ATTRIBUTES];

	for (int i = 0; i < FORMER_ATTRIBUTES; i++)
		values[i] = GetAttributeByNum(value, (AttrNumber) (i + 1), &nulls[i]);
	former->filter = read_filter(values[FORMER_TOPICS], values[FORMER_MATCH], !nulls[FORMER_MATCH],
								 values[FORMER_FORWARD]);
	former->through = nulls[FORMER_THROUGH] ? PG_INT64_MAX : DatumGetInt64(values[FORMER_THROUGH]);
	former->replayed_after =
		nulls[FORMER_REPLAYED_AFTER] ? PG_INT64_MAX : DatumGetInt64(values[FORMER_REPLAYED_AFTER]);
	return former;
}

static List *
read_all_former(ArrayType *array)
{
	ArrayIterator iterator;
	List *all = NIL;
	Datum value;
	bool is_null;

	if (ARR_NDIM(array) == 0)
		return NIL;
	iterator = array_create_iterator(array, 0, NULL);
	while (array_iterate(iterator, &value, &is_null))
		all = lappend(all, read_former(DatumGetHeapTupleHeader(value)));
	array_free_iterator(iterator);
	return all;
}

static Subscription *
read_row(const TupleTableSlot *row)
{
	Subscription *subscription = palloc0(sizeof(Subscription));

	subscription->id = DatumGetInt32(row->tts_values[COLUMN_ID]);
	subscription->name = TextDatumGetCString(row->tts_values[COLUMN_NAME]);
	if (!row->tts_isnull[COLUMN_ADDRESS])
		subscription->address = TextDatumGetCString(row->tts_values[COLUMN_ADDRESS]);
	subscription->filter =
		read_filter(row->tts_values[COLUMN_TOPICS], row->tts_values[COLUMN_MATCH],
					!row->tts_isnull[COLUMN_MATCH], row->tts_values[COLUMN_FORWARD]);
	subscription->former = read_all_former(DatumGetArrayTypeP(row->tts_values[COLUMN_FORMER]));
	subscription->kind = TextDatumGetCString(row->tts_values[COLUMN_KIND]);
	subscription->mode = strcmp(subscription->kind, "pull") == 0	  ? SUBSCRIPTION_PULL
						 : strcmp(subscription->kind, "handler") == 0 ? SUBSCRIPTION_HANDLER
																	  : SUBSCRIPTION_PUSH;
	subscription->options = DatumGetJsonbPCopy(row->tts_values[COLUMN_OPTIONS]);
	subscription->retry = backoff_from_datum(row->tts_values[COLUMN_RETRY]);
	subscription->state = read_state(row);
	return subscription;
}

static RowScan *
begin_scan(CatalogName *index, ScanKey key)
{
	return rows_scan(rows_open(&table, AccessShareLock), index, NULL, key ? 1 : 0, key);
}

static RowScan *
begin_id_scan(int32 id)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(id));
	return begin_scan(&id_index, &key);
}

static RowScan *
begin_name_scan(Datum name)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_TEXTEQ, name);
	return begin_scan(&name_index, &key);
}

Subscription *
subscription_get(int32 id)
{
	RowScan *scan = begin_id_scan(id);
	Subscription *subscription = rows_next(scan) ? read_row(scan->slot) : NULL;

	rows_end_and_close(scan);
	return subscription;
}

bool
subscription_get_state(int32 id, SubscriptionState *state)
{
	RowScan *scan = begin_id_scan(id);
	bool found = rows_next(scan);

	if (found)
		*state = read_state(scan->slot);
	rows_end_and_close(scan);
	return found;
}

Subscription *
subscription_named(Datum name)
{
	RowScan *scan = begin_name_scan(name);
	Subscription *subscription;

	if (!rows_next(scan))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("subscription \"%s\" does not exist", TextDatumGetCString(name)),
				errhint("The view outbox.status lists the subscriptions."));
	subscription = read_row(scan->slot);
	rows_end_and_close(scan);
	return subscription;
}

bool
subscription_is_address(const char *name)
{
	RowScan *scan = begin_name_scan(CStringGetTextDatum(name));
	bool found = rows_next(scan) && !rows_is_null(scan, COLUMN_ADDRESS) &&
				 strcmp(rows_cstring(scan, COLUMN_ADDRESS), name) == 0;

	rows_end_and_close(scan);
	return found;
}

List *
subscription_list(void)
{
	RowScan *scan = begin_scan(&id_index, NULL);
	List *subscriptions = NIL;

	while (rows_next(scan))
		subscriptions = lappend(subscriptions, read_row(scan->slot));
	rows_end_and_close(scan);
	return subscriptions;
}

uint64
subscription_version(void)
{
	return catalog_table_version(&table);
}

/* The HTTP binding turns every attribute into text, so 7 and "7" are the same value. */
static Slice
unquoted(Slice json)
{
	return json.len >= 2 && json.data[0] == '"' ? (Slice){json.data + 1, json.len - 2} : json;
}

static bool
attributes_match(Slice wanted, Slice attributes)
{
	Slice name;
	Slice value;

	while (attributes_next(&wanted, &name, &value))
	{
		Slice found = attributes_find(attributes, name);

		if (found.data == NULL || !slice_equals(unquoted(found), unquoted(value)))
			return false;
	}
	return true;
}

static bool
passes(const SubscriptionFilter *filter, const Message *message)
{
	if (message->origin == MESSAGE_RECEIVED && !filter->forward)
		return false;
	return topics_match(filter->topics, message->topic) &&
		   (filter->match.len == 0 || attributes_match(filter->match, message->attributes));
}

bool
subscription_wants(const Subscription *subscription, const Message *message)
{
	ListCell *cell;

	if (message->origin == MESSAGE_ADDRESSED || subscription->address)
		return message->origin == MESSAGE_ADDRESSED && subscription->address &&
			   slice_equals(message->address, slice_of_cstring(subscription->address));

	foreach (cell, subscription->former)
	{
		const FormerFilter *former = lfirst(cell);

		if (message->seq <= former->through)
			return passes(&former->filter, message) || (message->seq > former->replayed_after &&
														passes(&subscription->filter, message));
	}
	return passes(&subscription->filter, message);
}

bool
subscription_may_want(const Subscription *subscription, const Message *message)
{
	if (message->origin == MESSAGE_ADDRESSED || subscription->address)
		return subscription_wants(subscription, message);
	return subscription->former != NIL || topics_match(subscription->filter.topics, message->topic);
}

/* FNV-1a.  The result is stored, and PostgreSQL's own hashes depend on the byte order. */
int64
subscription_strand(const Message *message)
{
	uint64 hash = UINT64CONST(0xcbf29ce484222325);

	if (message->key.data == NULL || message->origin == MESSAGE_ADDRESSED)
		return -message->seq;
	for (int i = 0; i < message->key.len; i++)
		hash = (hash ^ (unsigned char) message->key.data[i]) * UINT64CONST(0x100000001b3);
	return (int64) ((hash ^ hash >> 32) & PG_INT64_MAX);
}

/* An object lock whose class is our table: no advisory lock of a user can collide with it. */
bool
subscription_lock(int32 id, int part, bool exclusive, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relid(&table), id, part);
	return LockAcquire(&tag, exclusive ? ExclusiveLock : RowShareLock, false, !wait) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

void
subscription_unlock(int32 id)
{
	UnlockDatabaseObject(catalog_relid(&table), id, SUBSCRIPTION_WHOLE, RowShareLock);
}

Datum
outbox_subscription_id(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(subscription_named(arguments_require(fcinfo, 0, "name"))->id);
}

Datum
outbox_lock_subscription(PG_FUNCTION_ARGS)
{
	subscription_lock(PG_GETARG_INT32(0), SUBSCRIPTION_WHOLE, true, true);
	PG_RETURN_VOID();
}
