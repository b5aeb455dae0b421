/*
 * halt.c
 *		Whether the workers of this database are to hold still.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/inval.h"

#include "common/rows.h"
#include "worker/halt.h"

PG_FUNCTION_INFO_V1(outbox_halt_state);

static CatalogName halt_table = CATALOG_NAME("outbox", "halt");
static CatalogName halt_index = CATALOG_NAME("outbox", "halt_pkey");
static CatalogName home_table = CATALOG_NAME("outbox", "home");
static CatalogName home_index = CATALOG_NAME("outbox", "home_database");
static CatalogName installation_table = CATALOG_NAME("outbox", "installation");
static CatalogName installation_index = CATALOG_NAME("outbox", "installation_pkey");

static bool
is_this_installation(Datum id)
{
	RowScan *scan = rows_scan(rows_open(&installation_table, AccessShareLock), &installation_index,
							  NULL, 0, NULL);
	bool is_this =
		rows_next(scan) && DatumGetBool(DirectFunctionCall2(uuid_eq, id, rows_value(scan, 0)));

	rows_end_and_close(scan);
	return is_this;
}

static Halt
load_state(void)
{
	RowScan *scan = rows_scan(rows_open(&halt_table, AccessShareLock), &halt_index, NULL, 0, NULL);
	bool is_paused = false;
	bool is_copy = false;

	while (rows_next(scan))
	{
		is_paused = true;
		is_copy |= strcmp(TextDatumGetCString(rows_value(scan, 0)), "copy") == 0;
	}
	rows_end_and_close(scan);

	scan = rows_scan(rows_open(&home_table, AccessShareLock), &home_index, NULL, 0, NULL);
	while (rows_next(scan))
		is_copy |= DatumGetObjectId(rows_value(scan, 0)) != MyDatabaseId ||
				   !is_this_installation(rows_value(scan, 1));
	rows_end_and_close(scan);

	return is_copy ? HALT_COPY : is_paused ? HALT_PAUSED : HALT_NONE;
}

Halt
halt_state(void)
{
	static uint64 cached_version;
	static Halt state;
	uint64 version;

	AcceptInvalidationMessages();
	version = catalog_table_version(&halt_table) + catalog_table_version(&home_table);
	if (version != cached_version)
	{
		state = load_state();
		cached_version = version;
	}
	return state;
}

Datum
outbox_halt_state(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(halt_state());
}
