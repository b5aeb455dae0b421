/*
 * catalog.c
 *		Finding the extension and its relations in the current database.
 *
 * Every answer is cached until the next invalidation of any relation.  That is
 * coarse, but a refill is cheap, and it covers DROP EXTENSION, an update script
 * and REINDEX CONCURRENTLY alike.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/catalog.h"

static uint64 generation = 1;
static CatalogName *watched;

static struct
{
	uint64 generation;
	Oid oid;
	Oid owner;
	NameData version;
} extension;

static void
forget_all(Datum arg, Oid relid)
{
	generation++;
	for (CatalogName *table = watched; table; table = table->next_watched)
		table->version += !OidIsValid(relid) || relid == table->relid;
}

void
catalog_init(void)
{
	CacheRegisterRelcacheCallback(forget_all, (Datum) 0);
}

static void
load_extension(void)
{
	uint64 loaded_at = generation;
	Relation rel = table_open(ExtensionRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("outbox_saga"));
	scan = systable_beginscan(rel, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);

	extension.oid = InvalidOid;
	if (HeapTupleIsValid(tuple))
	{
		Form_pg_extension form = (Form_pg_extension) GETSTRUCT(tuple);
		bool isnull;
		Datum version =
			heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(rel), &isnull);

		extension.oid = form->oid;
		extension.owner = form->extowner;
		text_to_cstring_buffer(DatumGetTextPP(version), NameStr(extension.version), NAMEDATALEN);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	extension.generation = loaded_at;
}

Oid
catalog_extension(void)
{
	if (extension.generation != generation)
		load_extension();
	return extension.oid;
}

/* Without the extension, a schema called "outbox" could be anybody's. */
static void
require_extension(void)
{
	if (!OidIsValid(catalog_extension()))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"outbox_saga\" is not installed in this database"),
				errhint("Run CREATE EXTENSION outbox_saga."));
}

/* Never cached: an update script need not touch any relation. */
const char *
catalog_version(void)
{
	load_extension();
	require_extension();
	return NameStr(extension.version);
}

Oid
catalog_relid(CatalogName *name)
{
	if (name->generation != generation)
	{
		uint64 loaded_at = generation;

		require_extension();
		name->relid = get_relname_relid(name->name, get_namespace_oid(name->schema, false));
		if (!OidIsValid(name->relid))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
					errmsg("relation \"%s.%s\" does not exist", name->schema, name->name),
					errhint("The library may be newer than the extension's SQL objects. "
							"Run ALTER EXTENSION outbox_saga UPDATE."));
		name->generation = loaded_at;
	}
	return name->relid;
}

uint64
catalog_table_version(CatalogName *table)
{
	if (table->version == 0)
	{
		table->version = 1;
		table->next_watched = watched;
		watched = table;
	}
	catalog_relid(table);
	return table->version;
}

CatalogCaller
catalog_become_owner(void)
{
	CatalogCaller caller;

	require_extension();
	GetUserIdAndSecContext(&caller.user, &caller.security_context);
	SetUserIdAndSecContext(extension.owner, caller.security_context | SECURITY_LOCAL_USERID_CHANGE);
	caller.guc_level = NewGUCNestLevel();
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	return caller;
}

void
catalog_become_caller(CatalogCaller caller)
{
	AtEOXact_GUC(true, caller.guc_level);
	SetUserIdAndSecContext(caller.user, caller.security_context);
}
