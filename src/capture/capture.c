/*
 * capture.c
 *		outbox.capture() and outbox.uncapture(), which set a table's triggers up.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/array.h"

#include "capture/column.h"
#include "capture/condition.h"
#include "capture/options.h"
#include "common/arguments.h"
#include "log/message.h"

#define ROW_EVENTS (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)

PG_FUNCTION_INFO_V1(outbox_capture);
PG_FUNCTION_INFO_V1(outbox_uncapture);

typedef enum CaptureArgument
{
	ARG_SOURCE,
	ARG_TOPIC,
	ARG_KEY,
	ARG_OPERATIONS,
	ARG_COLUMNS,
	ARG_EXCLUDE,
	ARG_CONDITION,
	ARG_BIG_NUMBERS_AS_TEXT,
	ARG_REPLICATED,
	ARG_SPLIT_KEY_CHANGES,
} CaptureArgument;

static const struct
{
	const char *name;
	int16 event;
} operations[] = {
	{"insert", TRIGGER_TYPE_INSERT},
	{"update", TRIGGER_TYPE_UPDATE},
	{"delete", TRIGGER_TYPE_DELETE},
	{"truncate", TRIGGER_TYPE_TRUNCATE},
};

/* The elements of a text[], as C strings. */
static List *
read_array(Datum array, const char *argument)
{
	ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List *strings = NIL;
	Datum element;
	bool isnull;

	while (array_iterate(elements, &element, &isnull))
	{
		if (isnull)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("argument \"%s\" must not contain nulls", argument),
					errhint("Take the null out of the array."));
		strings = lappend(strings, TextDatumGetCString(element));
	}
	return strings;
}

static void
require_elements(List *elements, const char *argument)
{
	if (elements == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" must not be empty", argument),
				errhint("Leave it out to capture all, or call outbox.uncapture() for none."));
}

static int16
event_of_operation(const char *given)
{
	const char *name = TextDatumGetCString(DirectFunctionCall1(btrim1, CStringGetTextDatum(given)));

	for (size_t i = 0; i < lengthof(operations); i++)
		if (pg_strcasecmp(name, operations[i].name) == 0)
			return operations[i].event;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unrecognized operation \"%s\"", given),
			errhint("The operations are insert, update, delete and truncate."));
}

static int
read_events(FunctionCallInfo fcinfo)
{
	List *names = read_array(arguments_require(fcinfo, ARG_OPERATIONS, "operations"), "operations");
	int events = 0;
	ListCell *cell;

	require_elements(names, "operations");
	foreach (cell, names)
		events |= event_of_operation(lfirst(cell));
	return events;
}

static List *
read_columns(FunctionCallInfo fcinfo, CaptureArgument n, const char *argument, Relation rel)
{
	List *names = NIL;
	ListCell *cell;

	if (!PG_ARGISNULL(n))
		foreach (cell, read_array(PG_GETARG_DATUM(n), argument))
			names = list_append_unique(names, column_resolve(rel, lfirst(cell), argument));
	return names;
}

static char *
read_topic(FunctionCallInfo fcinfo, Relation rel)
{
	char *topic = PG_ARGISNULL(ARG_TOPIC) ? RelationGetRelationName(rel)
										  : text_to_cstring(PG_GETARG_TEXT_PP(ARG_TOPIC));

	message_check_topic(slice_of_cstring(topic));
	message_check_topic(slice_of_cstring(psprintf("%s.truncate", topic)));
	return topic;
}

static void
check_key(List *key, List *excluded)
{
	ListCell *cell;

	foreach (cell, key)
		if (list_member(excluded, lfirst(cell)))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("cannot exclude column \"%s\", which is part of the key",
						   strVal(lfirst(cell))),
					errhint("Name other columns in \"key\", or pass '{}' for no key."));
}

static void
check_splittable(int events)
{
	if ((events & ROW_EVENTS) != ROW_EVENTS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot split key changes unless inserts, updates and deletes are captured"),
				errhint("Add them to \"operations\", or leave out \"split_key_changes\"."));
}

static List *
read_options(FunctionCallInfo fcinfo, Relation rel, int events)
{
	List *key = read_columns(fcinfo, ARG_KEY, "key", rel);
	List *columns = read_columns(fcinfo, ARG_COLUMNS, "columns", rel);
	List *excluded = read_columns(fcinfo, ARG_EXCLUDE, "exclude", rel);
	List *options = options_add(NIL, OPTION_TOPIC, read_topic(fcinfo, rel));

	if (!PG_ARGISNULL(ARG_COLUMNS))
		require_elements(columns, "columns");
	check_key(PG_ARGISNULL(ARG_KEY) ? column_primary_key(RelationGetRelid(rel)) : key, excluded);

	options = options_add_all(options, OPTION_KEY, key);
	options = options_add_all(options, OPTION_COLUMN, columns);
	options = options_add_all(options, OPTION_EXCLUDE, excluded);
	if (!PG_ARGISNULL(ARG_KEY) && key == NIL)
		options = options_add(options, OPTION_FLAG, FLAG_NO_KEY);
	if (DatumGetBool(arguments_require(fcinfo, ARG_BIG_NUMBERS_AS_TEXT, "big_numbers_as_text")))
		options = options_add(options, OPTION_FLAG, FLAG_BIG_NUMBERS_AS_TEXT);
	if (DatumGetBool(arguments_require(fcinfo, ARG_SPLIT_KEY_CHANGES, "split_key_changes")))
	{
		check_splittable(events);
		options = options_add(options, OPTION_FLAG, FLAG_SPLIT_KEY_CHANGES);
	}
	return options;
}

Datum
outbox_capture(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(arguments_require(fcinfo, ARG_SOURCE, "source"));
	bool replicated = DatumGetBool(arguments_require(fcinfo, ARG_REPLICATED, "replicated"));
	int events = read_events(fcinfo);
	Relation rel = triggers_open_table(relid);
	List *options = read_options(fcinfo, rel, events);

	triggers_check_overlap(relid, KIND_CAPTURE);
	for (size_t i = 0; i < lengthof(operations); i++)
	{
		OurTrigger *present = triggers_find(relid, KIND_CAPTURE, operations[i].event);
		OurTrigger wanted = {
			.relid = relid,
			.name = psprintf("outbox_capture_%s", operations[i].name),
			.kind = KIND_CAPTURE,
			.event = operations[i].event,
			.enabled = replicated ? TRIGGER_FIRES_ALWAYS : TRIGGER_FIRES_ON_ORIGIN,
			.options = options,
		};

		if (!PG_ARGISNULL(ARG_CONDITION) && wanted.event != TRIGGER_TYPE_TRUNCATE)
			condition_attach(&wanted, rel, text_to_cstring(PG_GETARG_TEXT_PP(ARG_CONDITION)));

		if (events & wanted.event)
			triggers_install(&wanted);
		else if (present)
			triggers_remove(present);
	}
	triggers_equip_partitions(relid);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}

Datum
outbox_uncapture(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(arguments_require(fcinfo, ARG_SOURCE, "source"));
	Relation rel = triggers_open_table(relid);
	bool found = false;
	ListCell *cell;

	foreach (cell, triggers_of(relid))
	{
		OurTrigger *trigger = lfirst(cell);

		if (!trigger->is_clone && trigger->kind != KIND_PARTITION)
		{
			triggers_remove(trigger);
			found = true;
		}
	}
	if (!found)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("table \"%s\" is neither captured nor adopted", RelationGetRelationName(rel)),
			errhint("Name the table that was given to outbox.capture() or outbox.adopt()."));

	triggers_equip_partitions(relid);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}
