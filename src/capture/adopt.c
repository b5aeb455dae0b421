/*
 * adopt.c
 *		outbox.adopt(), which sets an outbox table's trigger up and sends its backlog.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "capture/adoption.h"
#include "capture/column.h"
#include "capture/condition.h"
#include "capture/options.h"
#include "common/arguments.h"
#include "log/message.h"

#define BACKFILL_BATCH 100

PG_FUNCTION_INFO_V1(outbox_adopt);

typedef enum AdoptArgument
{
	ARG_SOURCE,
	ARG_TOPIC,
	ARG_PAYLOAD,
	ARG_KEY,
	ARG_ID,
	ARG_BACKFILL,
	ARG_KEEP_ROWS,
} AdoptArgument;

static List *
add_column(List *options, const char *option, Relation rel, Datum given)
{
	return options_add(options, option,
					   strVal(column_resolve(rel, TextDatumGetCString(given), option)));
}

/* An option for each run of text and each {column}, so that renames can be followed. */
static List *
parse_template(Relation rel, const char *template)
{
	List *options = NIL;

	message_check_topic(slice_of_cstring(template));
	for (const char *at = template; *at;)
	{
		bool is_column = *at == '{';
		const char *start = at + is_column;
		size_t len = strcspn(start, "{}");
		char *piece = pnstrdup(start, len);

		if (is_column != (start[len] == '}'))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("topic \"%s\" has an unmatched brace", template),
					errhint("Put column names in braces, as in \"order.{type}\"."));
		options = is_column ? options_add(options, OPTION_TOPIC_COLUMN,
										  strVal(column_resolve(rel, piece, "topic")))
							: options_add(options, OPTION_TOPIC, piece);
		at = start + len + is_column;
	}
	return options;
}

/* Hibernate maps @Lob to such a column, and subscribers would get nothing but its number. */
static void
refuse_large_object(Relation rel, const char *payload)
{
	if (column_find(RelationGetDescr(rel), payload, false)->base_type == OIDOID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot take the payload from column \"%s\" of type oid", payload),
				errdetail("It holds a reference to a large object, and not its content."),
				errhint("Store the payload as text or jsonb."));
}

static List *
read_options(FunctionCallInfo fcinfo, Relation rel)
{
	List *options =
		parse_template(rel, TextDatumGetCString(arguments_require(fcinfo, ARG_TOPIC, "topic")));

	options =
		add_column(options, OPTION_PAYLOAD, rel, arguments_require(fcinfo, ARG_PAYLOAD, "payload"));
	refuse_large_object(rel, options_value(llast(options), OPTION_PAYLOAD));
	if (!PG_ARGISNULL(ARG_KEY))
		options = add_column(options, OPTION_KEY, rel, PG_GETARG_DATUM(ARG_KEY));
	if (!PG_ARGISNULL(ARG_ID))
		options = add_column(options, OPTION_ID, rel, PG_GETARG_DATUM(ARG_ID));

	if (DatumGetBool(arguments_require(fcinfo, ARG_KEEP_ROWS, "keep_rows")))
		return options;
	if (!adoption_may_delete(rel))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot discard the rows of table \"%s\"", RelationGetRelationName(rel)),
				errdetail("A foreign key refers to it, or it has a trigger on DELETE."),
				errhint("Pass keep_rows => true."));
	return options_add(options, OPTION_FLAG, FLAG_DELETE_ROWS);
}

/* The column that best tells in which order the rows were written, or NULL. */
static const char *
find_order_column(Relation rel)
{
	TupleDesc desc = RelationGetDescr(rel);
	List *primary = column_find_all(desc, column_primary_key(RelationGetRelid(rel)));
	const Column *first = primary ? linitial(primary) : NULL;

	if (first && (first->base_type == INT4OID || first->base_type == INT8OID))
		return NameStr(TupleDescAttr(desc, first->number - 1)->attname);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (attribute->atttypid == TIMESTAMPTZOID || attribute->atttypid == TIMESTAMPOID)
			return NameStr(attribute->attname);
	}
	return NULL;
}

/* The line break ends any comment in the condition.  Children by INHERITS are not adopted. */
static char *
backfill_query(Relation rel, const char *condition)
{
	const char *column = find_order_column(rel);

	return psprintf(
		"SELECT * FROM %s %s WHERE (%s\n) ORDER BY %s%s pg_catalog.age(xmin) DESC, ctid",
		rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? "" : "ONLY",
		quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)),
								   RelationGetRelationName(rel)),
		condition, column ? quote_identifier(column) : "", column ? "," : "");
}

static void
publish_rows(Portal rows, const Adoption *adoption)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(rows->tupDesc, &TTSOpsHeapTuple);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga backfill", ALLOCSET_DEFAULT_SIZES);
	uint64 fetched;

	do
	{
		SPI_cursor_fetch(rows, true, BACKFILL_BATCH);
		fetched = SPI_processed;
		for (uint64 i = 0; i < fetched; i++)
		{
			MemoryContext caller = MemoryContextSwitchTo(scratch);

			adoption_publish(adoption, ExecStoreHeapTuple(SPI_tuptable->vals[i], row, false));
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
		}
		SPI_freetuptable(SPI_tuptable);
	} while (fetched > 0);
	ExecDropSingleTupleTableSlot(row);
}

/* As the caller.  With writers locked out, the latest snapshot has all that the trigger missed. */
static void
backfill(Relation rel, List *options, const char *condition)
{
	int level = NewGUCNestLevel();
	Portal rows;

	/* Rather fail than pass over rows that a policy hides. */
	set_config_option("row_security", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	SPI_connect();
	PushCopiedSnapshot(GetLatestSnapshot());
	rows = SPI_cursor_open_with_args(NULL, backfill_query(rel, condition), 0, NULL, NULL, NULL,
									 true, CURSOR_OPT_NO_SCROLL);
	publish_rows(rows, adoption_make(RelationGetRelationName(rel), rows->tupDesc, options));
	SPI_cursor_close(rows);
	PopActiveSnapshot();
	SPI_finish();
	AtEOXact_GUC(true, level);
}

Datum
outbox_adopt(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(arguments_require(fcinfo, ARG_SOURCE, "source"));
	Relation rel = triggers_open_table(relid);
	OurTrigger *present = triggers_find(relid, KIND_ADOPT, 0);
	OurTrigger wanted = {
		.relid = relid,
		.name = "outbox_adopt",
		.kind = KIND_ADOPT,
		.event = TRIGGER_TYPE_INSERT,
		.enabled = TRIGGER_FIRES_ON_ORIGIN,
		.options = read_options(fcinfo, rel),
	};

	if (present)
		wanted.enabled = present->enabled;
	triggers_check_overlap(relid, KIND_ADOPT);
	triggers_install(&wanted);
	triggers_equip_partitions(relid);

	if (!PG_ARGISNULL(ARG_BACKFILL))
	{
		char *condition = text_to_cstring(PG_GETARG_TEXT_PP(ARG_BACKFILL));

		/* Nobody marks rows as sent any more, so a second backfill would repeat them. */
		condition_parse(condition, "backfill");
		if (present)
			ereport(NOTICE, errmsg("table \"%s\" is already adopted, skipping the backfill",
								   RelationGetRelationName(rel)));
		else
			backfill(rel, wanted.options, condition);
	}
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}
