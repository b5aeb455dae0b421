/*
 * segment.c
 *		What segment.sql needs of the server to turn the ring.
 */
#include "postgres.h"

#include "access/transam.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/builtins.h"

#include "common/rows.h"

PG_FUNCTION_INFO_V1(outbox_is_seen_by_all);
PG_FUNCTION_INFO_V1(outbox_try_lock);

/* Vacuum's horizon, which also heeds the standbys that send feedback. */
Datum
outbox_is_seen_by_all(PG_FUNCTION_ARGS)
{
	static CatalogName segment_table = CATALOG_NAME("outbox", "segment");
	Relation rel = rows_open(&segment_table, AccessShareLock);
	TransactionId horizon = GetOldestNonRemovableTransactionId(rel);

	rows_close(rel);
	PG_RETURN_BOOL(TransactionIdPrecedes(PG_GETARG_TRANSACTIONID(0), horizon));
}

/* LOCK ... NOWAIT would need a subtransaction, and cannot let go. */
Datum
outbox_try_lock(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));

	for (LOCKMODE mode = AccessShareLock; mode <= MaxLockMode; mode++)
	{
		if (strcmp(name, GetLockmodeName(DEFAULT_LOCKMETHOD, mode)) == 0)
		{
			bool locked = ConditionalLockRelationOid(relid, mode);

			if (locked && !PG_GETARG_BOOL(2))
				UnlockRelationOid(relid, mode);
			PG_RETURN_BOOL(locked);
		}
	}
	elog(ERROR, "unrecognized lock mode \"%s\"", name);
}
