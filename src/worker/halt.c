/*
 * halt.c
 *		Whether the workers of this database are to hold still.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/inval.h"

#include "common/rows.h"
#include "worker/halt.h"

PG_FUNCTION_INFO_V1(outbox_halt_state);

Halt
halt_state(void)
{
	static CatalogName halt_table = CATALOG_NAME("outbox", "halt");
	static CatalogName halt_index = CATALOG_NAME("outbox", "halt_pkey");
	static uint64 cached_version;
	static Halt state;
	uint64 version;

	AcceptInvalidationMessages();
	version = catalog_table_version(&halt_table);
	if (version != cached_version)
	{
		RowScan *scan =
			rows_scan(rows_open(&halt_table, AccessShareLock), &halt_index, NULL, 0, NULL);

		/* 'copy' sorts first. */
		state = !rows_next(scan)												? HALT_NONE
				: strcmp(TextDatumGetCString(rows_value(scan, 0)), "copy") == 0 ? HALT_COPY
																				: HALT_PAUSED;
		rows_end_and_close(scan);
		cached_version = version;
	}
	return state;
}

Datum
outbox_halt_state(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(halt_state());
}
