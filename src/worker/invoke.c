/*
 * invoke.c
 *		Calling a user's routine so that it ends in time and leaves nothing behind.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "common/error.h"
#include "common/json.h"
#include "worker/invoke.h"

/* Past its deadline a routine is cancelled this often, since it can catch that. */
#define CANCEL_EVERY_MS 100
#define CANCELS_BEFORE_EXIT 10

/* Some kernels refuse a timer that is years away. */
#define LONGEST_RUN (365 * USECS_PER_DAY)

/* A call under way.  They nest when a routine calls saga.run(). */
typedef struct Guard
{
	struct Guard *outer;
	TimestampTz deadline;
	bool in_executor;
	volatile sig_atomic_t cancels;
} Guard;

static Guard *volatile guard;
static TimeoutId timer = MAX_TIMEOUTS;

static object_access_hook_type next_access_hook;
static bool uses_advisory_locks;

/* Runs in a signal handler. */
static void
on_deadline(void)
{
	TimestampTz now = GetCurrentTimestamp();

	for (Guard *each = guard; each; each = each->outer)
		if (now >= each->deadline && ++each->cancels > CANCELS_BEFORE_EXIT && each->in_executor)
			ProcDiePending = true;
	QueryCancelPending = true;
	InterruptPending = true;
}

static void
set_guard(Guard *next)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, on_deadline);

	if (guard)
	{
		disable_timeout(timer, false);
		if (guard->cancels > 0)
			QueryCancelPending = false;
	}
	guard = next;
	if (next)
		enable_timeout_every(timer, next->deadline, CANCEL_EVERY_MS);
}

static Jsonb *
result_as_jsonb(Oid function, Datum result)
{
	Oid type = routine_result_type(function);
	bool isnull = false;

	if (type == VOIDOID)
		return NULL;
	if (get_func_prokind(function) == PROKIND_PROCEDURE)
		result = GetAttributeByNum(DatumGetHeapTupleHeader(result), 1, &isnull);
	if (isnull)
		return NULL;

	/* A copy, as it may point into a temporary table that is about to go. */
	return type == JSONOID ? json_parse(slice_of_text(DatumGetTextPP(result)))
						   : DatumGetJsonbPCopy(result);
}

/* With no CallContext, a procedure cannot end the transaction. */
static Jsonb *
call(const Routine *routine, Datum argument)
{
	LOCAL_FCINFO(fcinfo, 1);
	Oid function = routine_find(routine, GetUserId());
	PgStat_FunctionCallUsage usage;
	FmgrInfo info;
	Datum result;
	Jsonb *json = NULL;

	InvokeFunctionExecuteHook(function);
	fmgr_info(function, &info);
	InitFunctionCallInfoData(*fcinfo, &info, 1, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){argument, false};

	/* A stable routine reads with this snapshot, and must see the jobs before it. */
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_init_function_usage(fcinfo, &usage);
	result = FunctionCallInvoke(fcinfo);
	pgstat_end_function_usage(&usage, true);
	if (routine->shape.yields_json && !fcinfo->isnull)
		json = result_as_jsonb(function, result);
	PopActiveSnapshot();

	CommandCounterIncrement();
	return json;
}

static void
finish_in_executor(void)
{
	AfterTriggerFireDeferred();
	PortalHashTableDeleteAll();
	if (MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE)
		ResetTempTableNamespace();
}

static Jsonb *
call_guarded(const Routine *routine, Datum argument, TimestampTz deadline, bool in_executor)
{
	TimestampTz latest = guard ? guard->deadline : GetCurrentTimestamp() + LONGEST_RUN;
	Guard mine = {guard, Min(deadline, latest), in_executor, 0};
	int guc_level = NewGUCNestLevel();
	MemoryContext caller = CurrentMemoryContext;
	Jsonb *volatile result = NULL;

	PG_TRY();
	{
		set_guard(&mine);
		result = call(routine, argument);
		if (in_executor)
			finish_in_executor();
		else
			invoke_check_deferred();
	}
	PG_CATCH();
	{
		set_guard(mine.outer);
		if (mine.cancels == 0)
			PG_RE_THROW();

		/* It would blame a user's request.  The error below leads to the same abort. */
		MemoryContextSwitchTo(caller);
		FlushErrorState();
	}
	PG_END_TRY();

	if (guard == &mine)
		set_guard(mine.outer);
	if (mine.cancels > 0)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("routine %s was canceled at its timeout",
					   quote_qualified_identifier(routine->schema, routine->name)));

	/* As if aborted, which undoes SET and SET ROLE as well as SET LOCAL. */
	AtEOXact_GUC(false, guc_level);
	return result;
}

/* Called when an expression is set up, which may then be kept until the transaction ends. */
static void
watch_for_advisory_locks(ObjectAccessType access, Oid catalog, Oid object, int part, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, catalog, object, part, arg);
	if (access == OAT_FUNCTION_EXECUTE && object >= F_PG_ADVISORY_LOCK_INT8 &&
		object <= F_PG_ADVISORY_UNLOCK_ALL)
		uses_advisory_locks = true;
}

Jsonb *
invoke_in_executor(const Routine *routine, Datum argument, TimestampTz deadline)
{
	static bool watching;

	if (!watching)
	{
		next_access_hook = object_access_hook;
		object_access_hook = watch_for_advisory_locks;
		watching = true;
	}
	return call_guarded(routine, argument, deadline, true);
}

void
invoke_reset_session(void)
{
	LockReleaseSession(USER_LOCKMETHOD);
	DropAllPreparedStatements();
	ResetSequenceCaches();
	uses_advisory_locks = false;
}

/* To release locks is to walk all that the transaction holds, which costs as much as a call. */
void
invoke_reset_between_calls(void)
{
	if (uses_advisory_locks)
		LockReleaseSession(USER_LOCKMETHOD);
	DropAllPreparedStatements();
	ResetSequenceCaches();
}

Jsonb *
invoke_in_session(const Routine *routine, Datum argument, TimestampTz deadline)
{
	Oid user;
	int security_context;
	Jsonb *result;

	/* This forbids RESET ROLE, behind which there may be a superuser. */
	int limits = SECURITY_LOCAL_USERID_CHANGE;

	/* The commit may come as the role that logged in: leave no trigger or cursor to run then. */
	if (!routine_may_act_as(routine, GetAuthenticatedUserId()))
		limits |= SECURITY_RESTRICTED_OPERATION;

	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(user, security_context | limits);
	result = call_guarded(routine, argument, deadline, false);
	SetUserIdAndSecContext(user, security_context);
	return result;
}

/* Only a rollback takes back SET CONSTRAINTS ALL IMMEDIATE. */
void
invoke_check_deferred(void)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		AfterTriggerSetState(makeNode(ConstraintsSetStmt));
	}
	PG_CATCH();
	{
		ErrorData *error = error_catch(context);

		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		ReThrowError(error);
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
}

/* A SQLSTATE of a class that PostgreSQL does not use can only be the application's own. */
static bool
is_application_code(int sqlstate)
{
	static const char server_classes[] =
		"00 01 02 03 08 09 0A 0B 0F 0L 0P 0Z 10 20 21 22 23 24 25 26 27 28 2B 2D 2F "
		"34 38 39 3B 3D 3F 40 42 44 53 54 55 57 58 72 F0 HV XX";
	const char *code = unpack_sql_state(sqlstate);

	if (ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_PLPGSQL_ERROR)
		return strcmp(code, "P0004") > 0;
	return strstr(server_classes, pnstrdup(code, 2)) == NULL;
}

bool
invoke_is_refusal(const ErrorData *error)
{
	switch (error->sqlerrcode)
	{
		case ERRCODE_RAISE_EXCEPTION:
		case ERRCODE_CHECK_VIOLATION:
		case ERRCODE_UNIQUE_VIOLATION:
		case ERRCODE_EXCLUSION_VIOLATION:
		case ERRCODE_FOREIGN_KEY_VIOLATION:
		case ERRCODE_RESTRICT_VIOLATION:
			return true;
		default:
			return is_application_code(error->sqlerrcode);
	}
}
