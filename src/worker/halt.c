/*
 * halt.c
 *		Whether the workers of this database are to hold still.
 */
#include "postgres.h"

#include "utils/inval.h"

#include "common/query.h"
#include "common/rows.h"
#include "worker/halt.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(outbox_halt_changed);

static CatalogName halt_table = CATALOG_NAME("outbox", "halt");

static Halt state;
static uint64 changes = 1;
static uint64 loaded_at;

static void
forget_state(Datum arg, Oid relid)
{
	if (!OidIsValid(relid) || relid == halt_table.relid)
		changes++;
}

void
halt_init(void)
{
	CacheRegisterRelcacheCallback(forget_state, (Datum) 0);
}

Halt
halt_state(void)
{
	AcceptInvalidationMessages();
	if (loaded_at != changes)
	{
		uint64 before;

		catalog_relid(&halt_table);
		before = changes;
		state = (Halt) DatumGetInt32(query_value("SELECT outbox._halt_state()", 0, NULL, NULL));
		loaded_at = before;
	}
	return state;
}

Datum
outbox_halt_changed(PG_FUNCTION_ARGS)
{
	CacheInvalidateRelcacheByRelid(catalog_relid(&halt_table));
	wake_to_reconfigure();
	return PointerGetDatum(NULL);
}
