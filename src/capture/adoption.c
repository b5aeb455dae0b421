/*
 * adoption.c
 *		Turning the rows of an application's own outbox table into messages.
 *
 * The application does not know of us, so no row that its table takes may fail
 * here, and neither may a write after ALTER TABLE has dropped a column.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "capture/adoption.h"
#include "capture/cache.h"
#include "capture/column.h"
#include "capture/embed.h"
#include "capture/options.h"
#include "capture/triggers.h"
#include "common/json.h"
#include "log/buffer.h"
#include "log/publish.h"

#define MAX_ROW_ID_BYTES 255

PG_FUNCTION_INFO_V1(outbox_adopt_trigger);

/* A piece of the topic's template. */
typedef struct Piece
{
	Slice text;
	Column *column;
} Piece;

struct Adoption
{
	Slice table;
	List *topic;
	Column *payload;
	bool payload_is_text;
	List *key;
	Column *id;
	bool deletes_rows;
};

static Column *
find_column(TupleDesc desc, List *options, const char *option)
{
	List *columns = column_find_all(desc, options_values(options, option));

	return columns ? linitial(columns) : NULL;
}

Adoption *
adoption_make(const char *table, TupleDesc desc, List *options)
{
	Adoption *adoption = palloc0(sizeof(Adoption));
	ListCell *cell;

	foreach (cell, options)
	{
		char *text = options_value(lfirst(cell), OPTION_TOPIC);
		char *column = options_value(lfirst(cell), OPTION_TOPIC_COLUMN);
		Piece *piece;

		if (text == NULL && column == NULL)
			continue;
		piece = palloc(sizeof(Piece));
		*piece = (Piece){slice_of_cstring(text), column ? column_find(desc, column, false) : NULL};
		adoption->topic = lappend(adoption->topic, piece);
	}
	adoption->table = slice_of_cstring(pstrdup(table));
	adoption->payload = find_column(desc, options, OPTION_PAYLOAD);
	adoption->key = column_find_all(desc, options_values(options, OPTION_KEY));
	adoption->id = find_column(desc, options, OPTION_ID);
	adoption->deletes_rows = options_have_flag(options, FLAG_DELETE_ROWS);
	if (adoption->payload)
	{
		char category;
		bool preferred;

		get_type_category_preferred(adoption->payload->base_type, &category, &preferred);
		adoption->payload_is_text = category == TYPCATEGORY_STRING;
	}
	return adoption;
}

static Slice
clip(Slice text, int limit)
{
	return text.len <= limit ? text : (Slice){text.data, pg_mbcliplen(text.data, text.len, limit)};
}

/* Mend what message_check_topic() would refuse. */
static Slice
make_topic(const Adoption *adoption, TupleTableSlot *row)
{
	StringInfoData topic;
	ListCell *cell;

	initStringInfo(&topic);
	foreach (cell, adoption->topic)
	{
		const Piece *piece = lfirst(cell);

		slice_append(&topic, piece->column ? column_text(piece->column, row) : piece->text);
	}
	topic.len = clip(slice_of_buffer(&topic), MESSAGE_MAX_TOPIC_BYTES).len;
	if (strspn(topic.data, " ") >= (size_t) topic.len)
	{
		resetStringInfo(&topic);
		slice_append(&topic, adoption->table);
	}
	for (int i = 0; i < topic.len; i++)
		if ((unsigned char) topic.data[i] < ' ' || topic.data[i] == '\x7f')
			topic.data[i] = '_';
	return slice_of_buffer(&topic);
}

static Slice
make_payload(const Adoption *adoption, TupleTableSlot *row)
{
	StringInfoData payload;

	if (adoption->payload == NULL || slot_attisnull(row, adoption->payload->number))
		return slice_of_cstring("null");

	initStringInfo(&payload);
	if (adoption->payload_is_text)
	{
		embed_text(&payload, column_text(adoption->payload, row), 0);
		embed_limit_values(&payload, 0);
	}
	else
		column_write(&payload, adoption->payload, row, 0);
	json_check_limits(payload.len, 0);
	return slice_of_buffer(&payload);
}

static bool
is_uuid(Slice text)
{
	static const char pattern[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

	if (text.len != ID_TEXT_LEN)
		return false;
	for (int i = 0; i < ID_TEXT_LEN; i++)
		if (pattern[i] == '-' ? text.data[i] != '-' : !isxdigit((unsigned char) text.data[i]))
			return false;
	return true;
}

static Jsonb *
row_id_attribute(Slice id)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoString(&json, "{\"rowid\":");
	json_write_string(&json, clip(id, MAX_ROW_ID_BYTES));
	appendStringInfoChar(&json, '}');
	return json_parse(slice_of_buffer(&json));
}

void
adoption_publish(const Adoption *adoption, TupleTableSlot *row)
{
	Slice id = adoption->id ? column_text(adoption->id, row) : (Slice){0};
	bool keeps_id = is_uuid(id);
	Message message = publish_compose(make_topic(adoption, row), column_key(adoption->key, row),
									  make_payload(adoption, row),
									  id.data && !keeps_id ? row_id_attribute(id) : NULL);

	if (keeps_id)
		message.id = id_parse(id.data);
	buffer_append(&message);
}

bool
adoption_may_delete(Relation rel)
{
	const TriggerDesc *triggers = rel->trigdesc;

	return !(triggers && (triggers->trig_delete_before_row || triggers->trig_delete_after_row));
}

/* Not by DELETE, which the writer may have no right to.  A row changed since is left alone. */
static void
delete_row(Relation rel, TupleTableSlot *row)
{
	TM_FailureData failure;

	if (!table_tuple_satisfies_snapshot(rel, row, SnapshotSelf))
		return;
	CommandCounterIncrement();
	table_tuple_delete(rel, &row->tts_tid, GetCurrentCommandId(true), SnapshotSelf, InvalidSnapshot,
					   true, &failure, false);
}

static void *
build_adoption(TriggerData *trigger)
{
	Relation rel = trigger->tg_relation;

	return adoption_make(RelationGetRelationName(rel), RelationGetDescr(rel),
						 options_of_trigger(trigger->tg_trigger));
}

Datum
outbox_adopt_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = triggers_called(fcinfo);
	Relation rel = trigger->tg_relation;
	const Adoption *adoption = cache_get(trigger, build_adoption);

	if (!TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function \"_adopt\" must be fired by INSERT"),
				errhint("Let outbox.adopt() make the trigger."));

	adoption_publish(adoption, trigger->tg_trigslot);

	/* If the payload's column is gone, the row is all that is left of the message. */
	if (adoption->deletes_rows && adoption->payload && rel->rd_tableam && adoption_may_delete(rel))
		delete_row(rel, trigger->tg_trigslot);
	return PointerGetDatum(NULL);
}
