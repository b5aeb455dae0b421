/*
 * utility.c
 *		Utility statements that concern the workers.
 *
 * Dropping, renaming, moving or cloning a database needs it empty of sessions,
 * and DROP EXTENSION would wait for a slow step, so our workers step aside until
 * that transaction ends.  The launcher forgets a database that is closed or a
 * template, and has to hear when that may be over.
 * And the end of a prepared transaction runs no callback in which to wake them.
 */
#include "postgres.h"

#include <signal.h>

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "worker/board.h"
#include "worker/utility.h"
#include "worker/wake.h"
#include "worker/worker.h"

static ProcessUtility_hook_type next_hook;
static bool holding;
static bool altered_database;

static DefElem *
find_option(List *options, const char *name)
{
	ListCell *cell;

	foreach (cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

static Oid
database_if_owned(const char *name)
{
	Oid database = get_database_oid(name, true);

	return OidIsValid(database) && compat_owns_database(database, GetUserId()) ? database
																			   : InvalidOid;
}

static bool
may_create_databases(void)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
	bool may;

	if (!HeapTupleIsValid(tuple))
		return false;
	may = superuser() || ((Form_pg_authid) GETSTRUCT(tuple))->rolcreatedb;
	ReleaseSysCache(tuple);
	return may;
}

/* A database that was only just made a template still has its workers. */
static Oid
database_if_clonable(const char *name)
{
	Oid database = get_database_oid(name, true);

	return worker_is_template(database) ? database : database_if_owned(name);
}

/* The database that the statement needs to itself, provided that the caller may run it. */
static Oid
database_to_clear(Node *statement)
{
	if (IsA(statement, DropdbStmt))
		return database_if_owned(((DropdbStmt *) statement)->dbname);
	if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_DATABASE &&
		may_create_databases())
		return database_if_owned(((RenameStmt *) statement)->subname);
	if (IsA(statement, AlterDatabaseStmt) &&
		find_option(((AlterDatabaseStmt *) statement)->options, "tablespace"))
		return database_if_owned(((AlterDatabaseStmt *) statement)->dbname);
	if (IsA(statement, CreatedbStmt) && may_create_databases())
	{
		DefElem *template = find_option(((CreatedbStmt *) statement)->options, "template");

		if (template && template->arg)
			return database_if_clonable(defGetString(template));
	}
	return InvalidOid;
}

/* Of these statements, only a clone works from inside the database, and no function can run it. */
static bool
can_succeed_here(Node *statement, Oid database, ProcessUtilityContext context)
{
	return database != MyDatabaseId ||
		   (IsA(statement, CreatedbStmt) && context == PROCESS_UTILITY_TOPLEVEL);
}

/*
 * The server checks the right to drop it only once it has the lock.  Meanwhile the
 * relay would queue behind a stranger, who queues behind a step.
 */
static bool
drops_extension(Node *statement)
{
	Oid extension;

	if (!IsA(statement, DropStmt) || ((DropStmt *) statement)->removeType != OBJECT_EXTENSION ||
		!list_member(((DropStmt *) statement)->objects, makeString("outbox_saga")))
		return false;

	extension = get_extension_oid("outbox_saga", true);
	if (OidIsValid(extension) && !compat_owns_extension(extension, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_EXTENSION, "outbox_saga");
	return OidIsValid(extension) && !XactReadOnly;
}

/* The statement itself waits for sessions that are on their way out. */
static void
clear_database(Oid database)
{
	holding = true;
	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board_each_post (post)
		if (post->database == database)
			post->holder = MyProcPid;
	board_each_seat (seat)
		if (seat->post && seat->post->database == database && seat->pid != 0 &&
			seat->pid != MyProcPid)
			kill(seat->pid, SIGTERM);
	LWLockRelease(board->lock);
}

static void
release_databases(XactEvent event, void *arg)
{
	if (!(holding || altered_database) ||
		(event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE))
		return;

	LWLockAcquire(board->lock, LW_EXCLUSIVE);
	board->resurvey |= altered_database && event == XACT_EVENT_COMMIT;
	holding = altered_database = false;
	board_each_post (post)
	{
		if (post->holder == MyProcPid)
		{
			post->holder = 0;
			post->doubted = true;
		}
	}
	board_call_launcher();
	LWLockRelease(board->lock);
}

static void
pass_on_wake_ups(const TransactionStmt *statement)
{
	if (statement->kind == TRANS_STMT_PREPARE)
		wake_when_prepared_as(statement->gid);
	else if (statement->kind == TRANS_STMT_COMMIT_PREPARED ||
			 statement->kind == TRANS_STMT_ROLLBACK_PREPARED)
		wake_for_prepared(statement->gid);
}

static void
process_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	Oid database = database_to_clear(planned->utilityStmt);
	bool alters_database = IsA(planned->utilityStmt, AlterDatabaseStmt);

	if (IsA(planned->utilityStmt, TransactionStmt))
		pass_on_wake_ups((TransactionStmt *) planned->utilityStmt);
	if (OidIsValid(database) && can_succeed_here(planned->utilityStmt, database, context))
		clear_database(database);
	else if (drops_extension(planned->utilityStmt))
		clear_database(MyDatabaseId);

	(next_hook ? next_hook : standard_ProcessUtility)(planned, query, read_only_tree, context,
													  params, environment, dest, completion);
	altered_database |= alters_database;
}

void
utility_init(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	RegisterXactCallback(release_databases, NULL);
}
