/*
 * ddl.c
 *		The event trigger that keeps our triggers in step with their tables.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "capture/options.h"
#include "capture/triggers.h"

PG_FUNCTION_INFO_V1(outbox_capture_ddl);

/* The statement holds the lock.  With IF EXISTS, there may be no such relation. */
static Oid
find_relation(RangeVar *name)
{
	return RangeVarGetRelid(name, NoLock, true);
}

/* The tables that were made with CREATE TABLE ... OF this composite type. */
static List *
find_typed_tables(Oid type)
{
	Relation catalog = table_open(RelationRelationId, AccessShareLock);
	List *relids = NIL;
	ScanKeyData key;
	TableScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_class_reloftype, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(type));
	scan = table_beginscan_catalog(catalog, 1, &key);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
		relids = lappend_oid(relids, ((Form_pg_class) GETSTRUCT(tuple))->oid);
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relids;
}

static void
follow_rename_in(Oid relid, const RenameStmt *rename)
{
	ListCell *cell;

	foreach (cell, triggers_of(relid))
	{
		OurTrigger *trigger = lfirst(cell);
		List *options = options_rename_column(trigger->options, rename->subname, rename->newname);

		if (!equal(options, trigger->options))
			triggers_set_options(trigger, options);
	}
}

static void
follow_rename(const RenameStmt *rename)
{
	Oid relid = find_relation(rename->relation);
	List *tables;
	List *renamed = NIL;
	ListCell *cell;

	if (!OidIsValid(relid))
		return;
	tables = get_rel_relkind(relid) == RELKIND_COMPOSITE_TYPE
				 ? find_typed_tables(get_rel_type_id(relid))
				 : list_make1_oid(relid);
	foreach (cell, tables)
		renamed = list_concat(renamed, find_all_inheritors(lfirst_oid(cell), NoLock, NULL));
	foreach (cell, renamed)
		follow_rename_in(lfirst_oid(cell), rename);
}

static void
equip(RangeVar *name)
{
	Oid relid = find_relation(name);

	if (OidIsValid(relid))
		triggers_equip_partitions(relid);
}

static void
follow_alter_table(const AlterTableStmt *alter)
{
	ListCell *cell;

	foreach (cell, alter->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (command->subtype == AT_AttachPartition || command->subtype == AT_DetachPartition ||
			command->subtype == AT_DetachPartitionFinalize)
			equip(castNode(PartitionCmd, command->def)->name);
		else if (command->subtype == AT_ChangeOwner)
			equip(alter->relation);
	}
}

static bool
creates_partition(Node *statement)
{
	return IsA(statement, CreateStmt) && ((CreateStmt *) statement)->partbound != NULL;
}

/* The new partitions' names are not qualified here, but their parents' can be looked up. */
static void
follow_create_schema(const CreateSchemaStmt *create)
{
	ListCell *cell;

	foreach (cell, create->schemaElts)
		if (creates_partition(lfirst(cell)))
			equip(linitial(lfirst_node(CreateStmt, cell)->inhRelations));
}

Datum
outbox_capture_ddl(PG_FUNCTION_ARGS)
{
	Node *statement;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by the event trigger manager");
	statement = ((EventTriggerData *) fcinfo->context)->parsetree;

	if (IsA(statement, RenameStmt) && (((RenameStmt *) statement)->renameType == OBJECT_COLUMN ||
									   ((RenameStmt *) statement)->renameType == OBJECT_ATTRIBUTE))
		follow_rename((RenameStmt *) statement);
	else if (IsA(statement, AlterTableStmt))
		follow_alter_table((AlterTableStmt *) statement);
	else if (creates_partition(statement))
		equip(((CreateStmt *) statement)->relation);
	else if (IsA(statement, CreateSchemaStmt))
		follow_create_schema((CreateSchemaStmt *) statement);
	else if (IsA(statement, CreateTrigStmt))
		triggers_check_created(((CreateTrigStmt *) statement)->trigname);
	PG_RETURN_VOID();
}
