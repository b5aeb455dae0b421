/*
 * schedule.c
 *		Running a statement in the database that holds pg_cron's jobs.
 *
 * A session cannot reach into another database, so a short-lived worker does it.
 * The two share a memory segment: the statement goes in, the outcome comes back.
 *
 * That waits for the commit, so that a migration which fails leaves no job behind.
 * A deferred trigger would not do: SET CONSTRAINTS fires it early.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "worker/launcher.h"
#include "worker/worker.h"

/* How often, and how long apart, to ask for a process slot. */
#define SLOT_TRIES 500
#define SLOT_RETRY_MS 10
#define TRIES_PER_REQUEST 10

#define MAX_REPORT_BYTES 1024

PG_FUNCTION_INFO_V1(outbox_run_in_database);
PGDLLEXPORT void outbox_errand_main(Datum arg);

/* The text is in UTF-8, since the two databases may differ in encoding. */
typedef struct Errand
{
	Oid database;
	bool done;
	int sqlerrcode; /* 0, unless the statement has failed */
	char message[MAX_REPORT_BYTES];
	char hint[MAX_REPORT_BYTES];
	char statement[FLEXIBLE_ARRAY_MEMBER];
} Errand;

typedef struct Request
{
	SubTransactionId made_in;
	Oid database;
	char *statement;
} Request;

static List *requests; /* oldest first, in TopTransactionContext */

static char *
to_utf8(const char *string)
{
	return pg_server_to_any(string, (int) strlen(string), PG_UTF8);
}

static char *
from_utf8(const char *string)
{
	return pg_any_to_server(string, (int) strlen(string), PG_UTF8);
}

static void
report(char *place, const char *string)
{
	const char *utf8 = to_utf8(string ? string : "");
	int len = pg_encoding_mbcliplen(PG_UTF8, utf8, (int) strlen(utf8), MAX_REPORT_BYTES - 1);

	strlcpy(place, utf8, len + 1);
}

static void
run(const Errand *errand)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	SPI_connect();
	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_execute(from_utf8(errand->statement), false, 0);
	PopActiveSnapshot();
	SPI_finish();
	CommitTransactionCommand();
}

void
outbox_errand_main(Datum arg)
{
	dsm_segment *segment;
	Errand *errand;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	if ((segment = dsm_attach(DatumGetUInt32(arg))) == NULL)
		return;
	errand = dsm_segment_address(segment);

	BackgroundWorkerInitializeConnectionByOid(errand->database, InvalidOid, 0);
	StartTransactionCommand();
	worker_fix_settings(false);
	CommitTransactionCommand();
	SetConfigOption("synchronous_commit", "on", PGC_SUSET, PGC_S_OVERRIDE);

	PG_TRY();
	{
		run(errand);
	}
	PG_CATCH();
	{
		ErrorData *error = worker_abort(TopMemoryContext);

		/* Conversions are looked up in the catalogs. */
		StartTransactionCommand();
		report(errand->message, error->message);
		report(errand->hint, error->hint);
		CommitTransactionCommand();
		errand->sqlerrcode = error->sqlerrcode;
	}
	PG_END_TRY();
	errand->done = true;
}

/* On a stock server with pg_cron, our own workers may have all the slots that are left. */
static BackgroundWorkerHandle *
launch(dsm_segment *segment)
{
	BackgroundWorkerHandle *handle;
	BackgroundWorker worker = {
		.bgw_name = "outbox_saga scheduler",
		.bgw_type = "outbox_saga scheduler",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "outbox_saga",
		.bgw_function_name = "outbox_errand_main",
		.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment)),
		.bgw_notify_pid = MyProcPid,
	};

	for (int tries = 0; !RegisterDynamicBackgroundWorker(&worker, &handle); tries++)
	{
		if (tries == SLOT_TRIES)
			ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("could not start a worker in pg_cron's database"),
					errhint("Try again, or raise max_worker_processes."));
		if (tries % TRIES_PER_REQUEST == 0)
			launcher_free_slot();
		(void) WaitLatch(MyLatch, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, SLOT_RETRY_MS,
						 compat_wait_event("OutboxWorkerSlot"));
		CHECK_FOR_INTERRUPTS();
	}
	return handle;
}

static void
call_off(int code, Datum handle)
{
	TerminateBackgroundWorker((BackgroundWorkerHandle *) DatumGetPointer(handle));
}

static void
send_errand(const Request *request)
{
	char *statement = to_utf8(request->statement);
	Size size = strlen(statement) + 1;
	dsm_segment *segment = dsm_create(offsetof(Errand, statement) + size, 0);
	Errand *errand = dsm_segment_address(segment);
	BackgroundWorkerHandle *handle;

	memset(errand, 0, offsetof(Errand, statement));
	errand->database = request->database;
	memcpy(errand->statement, statement, size);

	handle = launch(segment);
	PG_ENSURE_ERROR_CLEANUP(call_off, PointerGetDatum(handle));
	{
		WaitForBackgroundWorkerShutdown(handle);
	}
	PG_END_ENSURE_ERROR_CLEANUP(call_off, PointerGetDatum(handle));

	if (!errand->done)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the worker in pg_cron's database ended before it was done"),
				errhint("The server log has the reason."));
	if (errand->sqlerrcode != 0)
		ereport(ERROR, errcode(errand->sqlerrcode),
				errmsg_internal("%s", from_utf8(errand->message)),
				errand->hint[0] ? errhint("%s", from_utf8(errand->hint)) : 0);
	dsm_detach(segment);
}

static void
end_transaction(XactEvent event, void *arg)
{
	List *due = requests;
	ListCell *cell;

	requests = NIL;
	if (event == XACT_EVENT_PRE_PREPARE && due != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has changed a job in another database"),
				errhint("Change the job in a transaction of its own."));
	if (event == XACT_EVENT_PRE_COMMIT)
		foreach (cell, due)
			send_errand(lfirst(cell));
}

/* Subtransaction ids ascend, so this drops the requests of its children too. */
static void
end_subtransaction(SubXactEvent event, SubTransactionId ending, SubTransactionId parent, void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && requests &&
		   ((Request *) llast(requests))->made_in >= ending)
		requests = list_delete_last(requests);
}

/* (database, statement) */
Datum
outbox_run_in_database(PG_FUNCTION_ARGS)
{
	static bool registered;
	MemoryContext caller;
	Request *request;

	/* EXECUTE is not enough: people grant that on all the functions of a schema. */
	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to run a statement in another database"));
	PreventCommandIfReadOnly("a change of a job");

	/* The last to register is called first, so we wait before the log gives out positions. */
	if (!registered)
	{
		RegisterXactCallback(end_transaction, NULL);
		RegisterSubXactCallback(end_subtransaction, NULL);
		registered = true;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	request = palloc(sizeof(Request));
	*request = (Request){GetCurrentSubTransactionId(), PG_GETARG_OID(0),
						 text_to_cstring(PG_GETARG_TEXT_PP(1))};
	requests = lappend(requests, request);
	MemoryContextSwitchTo(caller);
	PG_RETURN_VOID();
}
