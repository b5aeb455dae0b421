/*
 * update.c
 *		What follows the scripts of ALTER EXTENSION outbox_saga UPDATE.
 *
 * The scripts cannot grant their new objects to users' roles.  The server takes
 * whatever a script grants to be part of the extension, and pg_dump leaves it out.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "fmgr.h"

#include "common/catalog.h"
#include "common/query.h"

PG_FUNCTION_INFO_V1(outbox_finish_update);

Datum
outbox_finish_update(PG_FUNCTION_ARGS)
{
	Node *statement;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");

	statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	if (!IsA(statement, AlterExtensionStmt) ||
		strcmp(((AlterExtensionStmt *) statement)->extname, "outbox_saga") != 0)
		PG_RETURN_VOID();

	/* Workers compare versions only as they start; those at work would meet unknown tables. */
	if (strcmp(catalog_version(), OUTBOX_SAGA_VERSION) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot update outbox_saga to version %s while its library is at %s",
					   catalog_version(), OUTBOX_SAGA_VERSION),
				errhint("Install the new files and restart the server, then update to the "
						"library's version."));

	query_value("SELECT outbox._renew_abilities()", 0, NULL, NULL);
	PG_RETURN_VOID();
}
