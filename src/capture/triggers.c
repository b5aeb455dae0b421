/*
 * triggers.c
 *		Our triggers on users' tables: finding, making and removing them.
 *
 * We know them by their functions, so users are free to rename them.  Those
 * functions are granted to nobody, with one exception: the server clones a row
 * trigger to a new partition only for a role that may execute its function.  So
 * the owner of a partitioned table gets that grant, and triggers_check_created()
 * sees to it that the grant is good for nothing else.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "capture/triggers.h"
#include "common/catalog.h"
#include "common/slice.h"

static const struct
{
	const char *function;
	const char *maker; /* the function that users call, and need the right to */
} kinds[KINDS] = {
	[KIND_CAPTURE] = {"_capture", "capture"},
	[KIND_PARTITION] = {"_capture_partition", "capture"},
	[KIND_ADOPT] = {"_adopt", "adopt"},
};

TriggerData *
triggers_called(FunctionCallInfo fcinfo)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!(TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event) ||
		  (TRIGGER_FIRED_AFTER(trigger->tg_event) && TRIGGER_FIRED_FOR_ROW(trigger->tg_event))))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function \"%s\" must be fired after each row",
					   get_func_name(fcinfo->flinfo->fn_oid)),
				errhint("Let outbox.capture() or outbox.adopt() make the trigger."));
	return trigger;
}

/* Unlike the parser's lookup, this asks for no right on the schema. */
static Oid
find_function(const char *name)
{
	Oid schema = get_namespace_oid("outbox", true);
	CatCList *candidates = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	Oid function = InvalidOid;

	for (int i = 0; i < candidates->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&candidates->members[i]->tuple);

		if (form->pronamespace == schema)
			function = form->oid;
	}
	ReleaseSysCacheList(candidates);
	return function;
}

/* KINDS if the function is not ours. */
static TriggerKind
kind_of_function(Oid function)
{
	TriggerKind kind = 0;

	while (kind < KINDS && find_function(kinds[kind].function) != function)
		kind++;
	return kind;
}

static OurTrigger *
read_trigger(HeapTuple tuple, TupleDesc desc, TriggerKind kind)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);
	OurTrigger *trigger = palloc(sizeof(OurTrigger));
	bool isnull;
	Datum value = heap_getattr(tuple, Anum_pg_trigger_tgargs, desc, &isnull);
	const char *argument = VARDATA_ANY(DatumGetByteaPP(value));

	*trigger = (OurTrigger){
		.oid = form->oid,
		.relid = form->tgrelid,
		.name = pstrdup(NameStr(form->tgname)),
		.kind = kind,
		.event = (int16) (form->tgtype & TRIGGER_TYPE_EVENT_MASK),
		.enabled = form->tgenabled,
		.is_clone = OidIsValid(form->tgparentid),
	};
	for (int i = 0; i < form->tgnargs; i++, argument += strlen(argument) + 1)
		trigger->options = lappend(trigger->options, makeString(pstrdup(argument)));

	value = heap_getattr(tuple, Anum_pg_trigger_tgqual, desc, &isnull);
	if (!isnull)
		trigger->condition = stringToNode(TextDatumGetCString(value));
	return trigger;
}

List *
triggers_of(Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		TriggerKind kind = kind_of_function(((Form_pg_trigger) GETSTRUCT(tuple))->tgfoid);

		if (kind != KINDS)
			triggers = lappend(triggers, read_trigger(tuple, RelationGetDescr(catalog), kind));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

OurTrigger *
triggers_find(Oid relid, TriggerKind kind, int16 event)
{
	ListCell *cell;

	foreach (cell, triggers_of(relid))
	{
		OurTrigger *trigger = lfirst(cell);

		if (trigger->kind == kind && !trigger->is_clone && (event == 0 || trigger->event == event))
			return trigger;
	}
	return NULL;
}

static OurTrigger *
find_among(List *relids, TriggerKind kind, int16 event)
{
	ListCell *cell;

	foreach (cell, relids)
	{
		OurTrigger *trigger = triggers_find(lfirst_oid(cell), kind, event);

		if (trigger)
			return trigger;
	}
	return NULL;
}

OurTrigger *
triggers_find_above(Oid partition, TriggerKind kind, int16 event)
{
	return get_rel_relispartition(partition)
			   ? find_among(get_partition_ancestors(partition), kind, event)
			   : NULL;
}

/* The table, and then its partitions at every level. */
static List *
partition_tree(Oid relid, LOCKMODE lockmode)
{
	return get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE
			   ? find_all_inheritors(relid, lockmode, NULL)
			   : list_make1_oid(relid);
}

static void
check_owner(Oid relid)
{
	if (!compat_owns_relation(relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(relid));
}

Relation
triggers_open_table(Oid relid)
{
	char relkind = get_rel_relkind(relid);
	Relation rel;
	ListCell *cell;

	if (relkind == '\0')
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid),
				errhint("Name a table in \"source\"."));
	if (relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a table", get_rel_name(relid)),
				errhint("Name the table that stores the rows."));

	/* A read-only transaction may write to it, but could not publish. */
	if (get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is a temporary table", get_rel_name(relid)),
				errdetail("The changes of a temporary table cannot be published."),
				errhint("Use a permanent or an unlogged table, or call outbox.publish()."));

	/* Before the lock, so that strangers cannot block writers; and after, for a new owner. */
	check_owner(relid);
	rel = table_open(relid, ShareRowExclusiveLock);
	check_owner(relid);

	/* We make the triggers as the extension's owner, so ask what CREATE TRIGGER would. */
	foreach (cell, partition_tree(relid, ShareRowExclusiveLock))
		if (pg_class_aclcheck(lfirst_oid(cell), GetUserId(), ACL_TRIGGER) != ACLCHECK_OK)
			aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(lfirst_oid(cell)));
	return rel;
}

void
triggers_check_overlap(Oid relid, TriggerKind kind)
{
	OurTrigger *other = triggers_find_above(relid, kind, 0);

	if (other == NULL)
		other = find_among(list_delete_first(partition_tree(relid, NoLock)), kind, 0);
	if (other)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" shares rows with \"%s\", which is published already",
					   get_rel_name(relid), get_rel_name(other->relid)),
				errhint("Call outbox.uncapture() on that table first."));
}

void
triggers_install(const OurTrigger *wanted)
{
	OurTrigger *present = triggers_find(wanted->relid, wanted->kind, wanted->event);
	bool per_row = wanted->event != TRIGGER_TYPE_TRUNCATE;
	char enabled = wanted->enabled;
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);
	CatalogCaller caller;
	ObjectAddress created;

	if (present && present->enabled == TRIGGER_DISABLED)
		enabled = TRIGGER_DISABLED;
	if (present && present->enabled == enabled && equal(present->options, wanted->options) &&
		equal(present->condition, wanted->condition))
		return;

	statement->replace = present != NULL;
	statement->trigname = pstrdup(present ? present->name : wanted->name);
	statement->args = wanted->options;
	statement->events = wanted->event;
	statement->row = per_row;

	/* TRUNCATE is announced first, since an AFTER trigger may fill the table again. */
	statement->timing = per_row ? TRIGGER_TYPE_AFTER : TRIGGER_TYPE_BEFORE;

	caller = catalog_become_owner();
	created = CreateTriggerFiringOn(statement, NULL, wanted->relid, InvalidOid, InvalidOid,
									InvalidOid, find_function(kinds[wanted->kind].function),
									InvalidOid, wanted->condition, false, false, enabled);
	catalog_become_caller(caller);

	/* The server does this only for a condition that it has parsed itself. */
	if (wanted->condition)
		recordDependencyOnExpr(&created, wanted->condition, wanted->range_table, DEPENDENCY_NORMAL);
	CommandCounterIncrement();
}

void
triggers_remove(const OurTrigger *trigger)
{
	ObjectAddress address;

	ObjectAddressSet(address, TriggerRelationId, trigger->oid);
	performDeletion(&address, DROP_RESTRICT, 0);
	CommandCounterIncrement();
}

/* In place, since a clone cannot be replaced.  The caller has locked the table. */
void
triggers_set_options(const OurTrigger *trigger, List *options)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid, trigger->oid);
	int columns[] = {Anum_pg_trigger_tgnargs, Anum_pg_trigger_tgargs};
	Datum values[lengthof(columns)];
	bool nulls[lengthof(columns)] = {0};
	StringInfoData arguments;
	ListCell *cell;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "could not find tuple for trigger %u", trigger->oid);

	initStringInfo(&arguments);
	foreach (cell, options)
		appendStringInfo(&arguments, "%s%c", strVal(lfirst(cell)), '\0');
	values[0] = Int16GetDatum((int16) list_length(options));
	values[1] = slice_to_text(slice_of_buffer(&arguments));

	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), lengthof(columns), columns,
									  values, nulls);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CacheInvalidateRelcacheByRelid(trigger->relid);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

static void
let_owner_clone(const OurTrigger *trigger)
{
	const char *function = kinds[trigger->kind].function;
	Relation rel = table_open(trigger->relid, AccessShareLock);
	Oid owner = rel->rd_rel->relowner;
	CatalogCaller caller;

	table_close(rel, NoLock);
	if (compat_may_execute(find_function(function), owner))
		return;

	caller = catalog_become_owner();
	SPI_connect();
	SPI_execute(psprintf("GRANT EXECUTE ON FUNCTION outbox.%s() TO %s", function,
						 quote_identifier(GetUserNameFromId(owner, false))),
				false, 0);
	SPI_finish();
	catalog_become_caller(caller);
}

static void
equip_table(Oid relid)
{
	OurTrigger *root = triggers_find_above(relid, KIND_CAPTURE, TRIGGER_TYPE_TRUNCATE);
	OurTrigger *present = triggers_find(relid, KIND_PARTITION, 0);
	char relkind = get_rel_relkind(relid);
	ListCell *cell;

	if (root && relkind != RELKIND_FOREIGN_TABLE)
		triggers_install(&(OurTrigger){
			.relid = relid,
			.name = "outbox_capture_partition",
			.kind = KIND_PARTITION,
			.event = TRIGGER_TYPE_TRUNCATE,

			/* The root's trigger has the say when this one fires. */
			.enabled = TRIGGER_FIRES_ALWAYS,
		});
	else if (present)
		triggers_remove(present);

	if (relkind == RELKIND_PARTITIONED_TABLE)
		foreach (cell, triggers_of(relid))
			if (((OurTrigger *) lfirst(cell))->event != TRIGGER_TYPE_TRUNCATE)
				let_owner_clone(lfirst(cell));
}

void
triggers_equip_partitions(Oid relid)
{
	ListCell *cell;

	foreach (cell, partition_tree(relid, NoLock))
		equip_table(lfirst_oid(cell));
}

/* We look at what was made, since the statement's names may mean something else by now. */
void
triggers_check_created(const char *name)
{
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	if (superuser())
		return;

	catalog = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_trigger_tgname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(name));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		TriggerKind kind;

		if (!TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data)))
			continue;
		kind = kind_of_function(((Form_pg_trigger) GETSTRUCT(tuple))->tgfoid);
		if (kind != KINDS && !compat_may_execute(find_function(kinds[kind].maker), GetUserId()))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for function %s", kinds[kind].function),
					errhint("A trigger on it needs EXECUTE on outbox.%s().", kinds[kind].maker));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}
