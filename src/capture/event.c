/*
 * event.c
 *		The triggers that turn a table's changes into messages.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/ruleutils.h"

#include "capture/cache.h"
#include "capture/column.h"
#include "capture/condition.h"
#include "capture/options.h"
#include "capture/order.h"
#include "capture/triggers.h"
#include "common/json.h"
#include "log/publish.h"

/* A column stands in a row, which stands in the payload. */
#define COLUMN_DEPTH 2

PG_FUNCTION_INFO_V1(outbox_capture_trigger);
PG_FUNCTION_INFO_V1(outbox_capture_partition_trigger);

static const char *const operations[] = {
	[TRIGGER_EVENT_INSERT] = "insert",
	[TRIGGER_EVENT_DELETE] = "delete",
	[TRIGGER_EVENT_UPDATE] = "update",
	[TRIGGER_EVENT_TRUNCATE] = "truncate",
};

/* How to publish the changes of one table or partition. */
typedef struct Capture
{
	Oid root;
	Slice topics[lengthof(operations)];
	Slice heads[lengthof(operations)]; /* the payload, up to the value of "old" */
	List *columns;
	List *key;
	bool splits_key_changes;
	bool misses_vacancies; /* a row can give up its key without an event */
} Capture;

/* The last TRUNCATE that we published, unless a row has changed since. */
static struct
{
	FullTransactionId transaction;
	uint64 statement; /* logical replication truncates without one */
	Oid relid;
} truncated;

static void
write_table_name(StringInfo out, Oid relid)
{
	appendStringInfoString(out, "\"schema\":");
	json_write_string(out, slice_of_cstring(get_namespace_name(get_rel_namespace(relid))));
	appendStringInfoString(out, ",\"table\":");
	json_write_string(out, slice_of_cstring(get_rel_name(relid)));
}

static List *
choose_columns(TupleDesc desc, List *options)
{
	List *listed = options_values(options, OPTION_COLUMN);
	List *excluded = options_values(options, OPTION_EXCLUDE);
	bool as_text = options_have_flag(options, FLAG_BIG_NUMBERS_AS_TEXT);
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		String *name = makeString(NameStr(TupleDescAttr(desc, i)->attname));
		Column *column;

		if ((listed == NIL || list_member(listed, name)) && !list_member(excluded, name) &&
			(column = column_find(desc, strVal(name), as_text)) != NULL)
			columns = lappend(columns, column);
	}
	return columns;
}

/* ALTER TABLE may have dropped key columns, or made an excluded one part of the primary key. */
static List *
choose_key(TupleDesc desc, Oid root, List *options)
{
	List *excluded = options_values(options, OPTION_EXCLUDE);
	List *names = list_difference(options_values(options, OPTION_KEY), excluded);

	if (column_find_all(desc, names) == NIL && !options_have_flag(options, FLAG_NO_KEY))
		names = list_difference(column_primary_key(root), excluded);
	return column_find_all(desc, names);
}

static Capture *
make_capture(Relation rel, Oid root, List *options)
{
	Capture *capture = palloc0(sizeof(Capture));
	List *topics = options_values(options, OPTION_TOPIC);
	const char *topic = topics ? strVal(linitial(topics)) : get_rel_name(root);

	for (size_t i = 0; i < lengthof(operations); i++)
	{
		StringInfoData head;

		capture->topics[i] = slice_of_cstring(psprintf("%s.%s", topic, operations[i]));
		message_check_topic(capture->topics[i]);

		initStringInfo(&head);
		appendStringInfo(&head, "{\"op\":\"%s\",", operations[i]);
		write_table_name(&head, root);
		appendStringInfoString(&head, ",\"old\":");
		capture->heads[i] = slice_of_buffer(&head);
	}
	capture->root = root;
	capture->columns = choose_columns(RelationGetDescr(rel), options);
	capture->key = choose_key(RelationGetDescr(rel), root, options);
	capture->splits_key_changes = options_have_flag(options, FLAG_SPLIT_KEY_CHANGES);
	return capture;
}

/* Is every update and every delete published? */
static bool
misses_nothing(Relation rel, const Trigger *ours)
{
	const TriggerDesc *desc = rel->trigdesc;
	int events = 0;

	for (int i = 0; desc && i < desc->numtriggers; i++)
		if (desc->triggers[i].tgfoid == ours->tgfoid && desc->triggers[i].tgqual == NULL &&
			desc->triggers[i].tgenabled == ours->tgenabled)
			events |= desc->triggers[i].tgtype;
	return TRIGGER_FOR_UPDATE(events) && TRIGGER_FOR_DELETE(events);
}

static void *
build_capture(TriggerData *trigger)
{
	Relation rel = trigger->tg_relation;
	Oid relid = RelationGetRelid(rel);
	OurTrigger *original =
		trigger->tg_trigger->tgisclone ? triggers_find_above(relid, KIND_CAPTURE, 0) : NULL;
	Capture *capture = make_capture(rel, original ? original->relid : relid,
									options_of_trigger(trigger->tg_trigger));

	capture->misses_vacancies = !misses_nothing(rel, trigger->tg_trigger);
	return capture;
}

/* Returns the length of what it wrote. */
static int
write_row(StringInfo out, const Capture *capture, TupleTableSlot *row)
{
	int start = out->len;
	ListCell *cell;

	if (row == NULL)
		appendStringInfoString(out, "null");
	else
	{
		slot_getallattrs(row);
		appendStringInfoCharMacro(out, '{');
		foreach (cell, capture->columns)
		{
			const Column *column = lfirst(cell);

			if (foreach_current_index(cell) > 0)
				appendStringInfoCharMacro(out, ',');
			slice_append(out, column->label);
			column_write(out, column, row, COLUMN_DEPTH);
		}
		appendStringInfoCharMacro(out, '}');
	}
	return out->len - start;
}

/* Begin the payload, and return whether the rows differ in it. */
static bool
write_change(StringInfo out, const Capture *capture, int operation, TupleTableSlot *old,
			 TupleTableSlot *new)
{
	Slice head = capture->heads[operation];
	int old_len;
	int new_len;

	initStringInfo(out);
	slice_append(out, head);
	old_len = write_row(out, capture, old);
	appendStringInfoString(out, ",\"new\":");
	new_len = write_row(out, capture, new);
	return !slice_equals((Slice){out->data + head.len, old_len},
						 (Slice){out->data + out->len - new_len, new_len});
}

static Message
finish_message(StringInfo payload, const Capture *capture, int operation, Slice key)
{
	appendStringInfoCharMacro(payload, '}');
	json_check_limits(payload->len, 0);
	return publish_compose(capture->topics[operation], key, slice_of_buffer(payload), NULL);
}

static void
publish_insert(const Capture *capture, Relation rel, TupleTableSlot *row, HeapTuple version)
{
	StringInfoData payload;
	Message message;

	write_change(&payload, capture, TRIGGER_EVENT_INSERT, NULL, row);
	message =
		finish_message(&payload, capture, TRIGGER_EVENT_INSERT, column_key(capture->key, row));
	order_publish(&message, &(Change){capture->root, rel, .new = version,
									  .may_vacate_unseen = capture->misses_vacancies});
}

static void
publish_delete(const Capture *capture, Relation rel, TupleTableSlot *row, HeapTuple version)
{
	StringInfoData payload;
	Message message;

	write_change(&payload, capture, TRIGGER_EVENT_DELETE, row, NULL);
	message =
		finish_message(&payload, capture, TRIGGER_EVENT_DELETE, column_key(capture->key, row));
	order_publish(&message, &(Change){capture->root, rel, .old = version, .vacated = &message.key});
}

static void
publish_update(const Capture *capture, TriggerData *trigger)
{
	Relation rel = trigger->tg_relation;
	Slice key = column_key(capture->key, trigger->tg_newslot);
	Slice former = column_key(capture->key, trigger->tg_trigslot);
	bool key_changed = !slice_equals(key, former);
	StringInfoData payload;

	if (key_changed && capture->splits_key_changes)
	{
		publish_delete(capture, rel, trigger->tg_trigslot, trigger->tg_trigtuple);
		publish_insert(capture, rel, trigger->tg_newslot, trigger->tg_newtuple);
	}
	else if (write_change(&payload, capture, TRIGGER_EVENT_UPDATE, trigger->tg_trigslot,
						  trigger->tg_newslot) ||
			 key_changed)
	{
		Message message = finish_message(&payload, capture, TRIGGER_EVENT_UPDATE, key);

		order_publish(&message,
					  &(Change){capture->root, rel, trigger->tg_trigtuple, trigger->tg_newtuple,
								key_changed ? &former : NULL, capture->misses_vacancies});
	}
}

/* The condition that a partition's rows meet, or NULL if it tells of a column that is left out. */
static char *
describe_bounds(const Capture *capture, Relation partition)
{
	Node *bounds = (Node *) get_partition_qual_relid(RelationGetRelid(partition));
	Bitmapset *hidden = NULL;
	ListCell *cell;
	char *text;
	int level;

	if (bounds == NULL)
		return "true";
	pull_varattnos(bounds, 1, &hidden);
	foreach (cell, capture->columns)
		hidden = bms_del_member(hidden, ((Column *) lfirst(cell))->number -
											FirstLowInvalidHeapAttributeNumber);
	if (!bms_is_empty(hidden))
		return NULL;

	level = value_fix_settings();
	text = deparse_expression(
		bounds,
		deparse_context_for(RelationGetRelationName(partition), RelationGetRelid(partition)), false,
		false);
	value_restore_settings(level);
	return text;
}

static void
publish_truncate(const Capture *capture, Relation rel, bool is_partition)
{
	StringInfoData payload;
	Message message;

	write_change(&payload, capture, TRIGGER_EVENT_TRUNCATE, NULL, NULL);
	if (is_partition)
	{
		char *bounds = describe_bounds(capture, rel);

		appendStringInfoString(&payload, ",\"partition\":{");
		write_table_name(&payload, RelationGetRelid(rel));
		if (bounds)
		{
			appendStringInfoString(&payload, ",\"condition\":");
			json_write_string(&payload, slice_of_cstring(bounds));
		}
		appendStringInfoChar(&payload, '}');
	}
	message = finish_message(&payload, capture, TRIGGER_EVENT_TRUNCATE, (Slice){0});
	order_publish(&message, &(Change){.table = capture->root, .rel = rel});

	truncated.transaction = GetCurrentFullTransactionId();
	truncated.statement = order_count_truncations();
	truncated.relid = RelationGetRelid(rel);
}

Datum
outbox_capture_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = triggers_called(fcinfo);
	Relation rel = trigger->tg_relation;
	const Capture *capture;

	/* This comes first, since the cache's entry would not outlast user code. */
	if (!condition_holds(fcinfo))
		return PointerGetDatum(NULL);

	capture = cache_get(trigger, build_capture);
	truncated.relid = InvalidOid;
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		publish_insert(capture, rel, trigger->tg_trigslot, trigger->tg_trigtuple);
	else if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		publish_update(capture, trigger);
	else if (TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
		publish_delete(capture, rel, trigger->tg_trigslot, trigger->tg_trigtuple);
	else
		publish_truncate(capture, rel, false);
	return PointerGetDatum(NULL);
}

static bool
would_fire(const OurTrigger *trigger)
{
	return trigger->enabled == TRIGGER_FIRES_ALWAYS ||
		   trigger->enabled == (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA
									? TRIGGER_FIRES_ON_REPLICA
									: TRIGGER_FIRES_ON_ORIGIN);
}

/* TRUNCATE fires a table's triggers and then those of its partitions; one event says it all. */
static bool
was_truncated_from_above(Oid partition)
{
	return FullTransactionIdEquals(truncated.transaction, GetCurrentFullTransactionId()) &&
		   truncated.statement == order_count_truncations() &&
		   list_member_oid(get_partition_ancestors(partition), truncated.relid);
}

Datum
outbox_capture_partition_trigger(PG_FUNCTION_ARGS)
{
	Relation rel = triggers_called(fcinfo)->tg_relation;
	Oid relid = RelationGetRelid(rel);
	OurTrigger *root = triggers_find_above(relid, KIND_CAPTURE, TRIGGER_TYPE_TRUNCATE);

	if (root && would_fire(root) && !was_truncated_from_above(relid))
		publish_truncate(make_capture(rel, root->relid, root->options), rel, true);
	return PointerGetDatum(NULL);
}
