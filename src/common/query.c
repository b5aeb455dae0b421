/*
 * query.c
 *		Calling the extension's SQL functions from C.
 */
#include "postgres.h"

#include "executor/spi.h"

#include "common/catalog.h"
#include "common/query.h"

Datum
query_value(const char *sql, int nargs, Oid *types, Datum *values)
{
	CatalogCaller caller = catalog_become_owner();
	bool isnull;
	Datum value;

	SPI_connect();
	if (SPI_execute_with_args(sql, nargs, types, values, NULL, false, 0) != SPI_OK_SELECT ||
		SPI_processed != 1)
		elog(ERROR, "query did not return one row: %s", sql);
	value = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &isnull);
	SPI_finish();
	catalog_become_caller(caller);
	return isnull ? (Datum) 0 : value;
}
