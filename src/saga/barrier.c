/*
 * barrier.c
 *		A participant's memory of the commands that it has answered.
 *
 * Each step of a saga has one row in saga.barrier.  Whoever decides about a
 * command holds that row to the end of the transaction, and reads its latest
 * version whatever the isolation level.  The row has the success of each phase,
 * which answers every token.  A refusal answers only its own token, and is a row
 * of saga.refusal that is written together with a new version of the step's row.
 *
 * From barrier_admit() to barrier_record() the row names the command, and in
 * that state it never commits.  Keeping this in the row lets it follow savepoints.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/rows.h"
#include "log/gate.h"
#include "saga/barrier.h"

PG_FUNCTION_INFO_V1(saga_admit);
PG_FUNCTION_INFO_V1(saga_record);

enum
{
	BARRIER_INSTANCE,
	BARRIER_STEP,
	BARRIER_EXPIRES_AT,
	BARRIER_NEEDED,
	BARRIER_ADMITTED,
	BARRIER_ACTION,
	BARRIER_COMPENSATION,
	BARRIER_COLUMNS,
};

enum
{
	REFUSAL_INSTANCE,
	REFUSAL_STEP,
	REFUSAL_COMMAND,
	REFUSAL_REPLY,
	REFUSAL_COLUMNS,
};

/* A step for which saga.admit() has said "run". */
typedef struct Admission
{
	struct Admission *next;
	pg_uuid_t instance;
	char step[FLEXIBLE_ARRAY_MEMBER];
} Admission;

static CatalogName barriers = CATALOG_NAME("saga", "barrier");
static CatalogName barriers_by_step = CATALOG_NAME("saga", "barrier_pkey");
static CatalogName refusals = CATALOG_NAME("saga", "refusal");
static CatalogName refusals_by_command = CATALOG_NAME("saga", "refusal_pkey");

/* Of this transaction. */
static Admission *admissions;

/* What tells a command from the others of its step. */
static char *
label(const BarrierCommand *command)
{
	return psprintf("%c%s", command->compensates ? 'c' : 'a', command->token);
}

static int
success_column(const BarrierCommand *command)
{
	return command->compensates ? BARRIER_COMPENSATION : BARRIER_ACTION;
}

static int
detail_step(const pg_uuid_t *instance, const char *step)
{
	char id[ID_TEXT_LEN];

	id_format(instance, id);
	return errdetail("The command is for step \"%s\" of saga %.*s.", step, ID_TEXT_LEN, id);
}

static void
make_step_keys(ScanKey keys, const pg_uuid_t *instance, const char *step)
{
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(instance));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(step));
}

static RowScan *
scan_step(const pg_uuid_t *instance, const char *step)
{
	ScanKeyData keys[2];

	make_step_keys(keys, instance, step);
	return rows_scan(rows_open(&barriers, RowExclusiveLock), &barriers_by_step, NULL, 2, keys);
}

/* Work that committed without its record would run again, and never be compensated. */
static void
check_recorded(const Admission *admission)
{
	RowScan *scan = scan_step(&admission->instance, admission->step);

	if (rows_next(scan) && !rows_is_null(scan, BARRIER_ADMITTED))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg("cannot commit a command that was admitted and not recorded"),
				detail_step(&admission->instance, admission->step),
				errhint("Call saga.admit(), do the work and call saga.record() in one "
						"transaction."));
	rows_end_and_close(scan);
}

static void
end_transaction(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
	{
		admissions = NULL;
		return;
	}
	for (Admission *each = admissions; each; each = each->next)
		check_recorded(each);
}

static void
watch_transaction(void)
{
	static bool registered;

	if (!registered)
		RegisterXactCallback(end_transaction, NULL);
	registered = true;

	/* The saga moves on when it has the answer, so no crash may take that back. */
	gate_commit_synchronously();
}

/*
 * Insert the step's row as admitting this command, unless there is one.  The
 * lock is a short one, so that a transaction can answer more commands than the
 * lock table has room for.
 */
static bool
try_insert_step(const BarrierCommand *command)
{
	Relation rel = rows_open(&barriers, RowExclusiveLock);
	uint32 hash = hash_bytes(command->instance.data, UUID_LEN);
	bool absent = false;
	ScanKeyData keys[2];
	TransactionId writer;

	make_step_keys(keys, &command->instance, command->step);
	LockDatabaseObject(RelationGetRelid(rel), hash, 0, ExclusiveLock);
	writer = rows_writer(rel, &barriers_by_step, 2, keys);
	if (!TransactionIdIsValid(writer))
	{
		RowScan *scan = rows_scan(rel, &barriers_by_step, NULL, 2, keys);

		absent = !rows_next(scan);
		rows_end(scan);
	}
	if (absent)
	{
		/* Needed, as most are: then a success changes nothing that is indexed. */
		Datum values[BARRIER_COLUMNS] = {keys[0].sk_argument, keys[1].sk_argument,
										 TimestampTzGetDatum(command->expires_at),
										 BoolGetDatum(true), CStringGetTextDatum(label(command))};
		bool nulls[BARRIER_COLUMNS] = {[BARRIER_ACTION] = true, [BARRIER_COMPENSATION] = true};

		rows_insert(rel, values, nulls);
		CommandCounterIncrement();
	}
	UnlockDatabaseObject(RelationGetRelid(rel), hash, 0, ExclusiveLock);
	rows_close(rel);

	if (TransactionIdIsValid(writer))
		XactLockTableWait(writer, NULL, NULL, XLTW_None);
	return absent;
}

/* The step's row, locked; or NULL if it is new, and admits this command already. */
static RowScan *
take_step(const BarrierCommand *command)
{
	while (!try_insert_step(command))
	{
		RowScan *scan = scan_step(&command->instance, command->step);

		if (rows_next(scan) && rows_lock(scan))
			return scan;
		rows_end_and_close(scan);
		CHECK_FOR_INTERRUPTS();
	}
	return NULL;
}

/* Set one column, and with it the latest expiry.  A success is stored by setting its column. */
static void
update_step(RowScan *scan, const BarrierCommand *command, int column, Datum value)
{
	Datum values[BARRIER_COLUMNS];
	bool nulls[BARRIER_COLUMNS];

	/* A compensation that ran in this transaction would not see what its action wrote. */
	if (IsolationUsesXactSnapshot() &&
		!table_tuple_satisfies_snapshot(scan->rel, scan->slot, GetTransactionSnapshot()))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to a concurrent command of the same step"),
				detail_step(&command->instance, command->step),
				errhint("The transaction might succeed if retried."));

	memcpy(values, scan->slot->tts_values, sizeof(values));
	memcpy(nulls, scan->slot->tts_isnull, sizeof(nulls));
	values[BARRIER_EXPIRES_AT] = TimestampTzGetDatum(
		Max(DatumGetTimestampTz(values[BARRIER_EXPIRES_AT]), command->expires_at));
	nulls[BARRIER_ADMITTED] = true;
	if (column == success_column(command))
		values[BARRIER_NEEDED] = BoolGetDatum(true);
	values[column] = value;
	nulls[column] = false;
	rows_update(scan->rel, &scan->slot->tts_tid, values, nulls);
	CommandCounterIncrement();
}

static Jsonb *
find_refusal(const BarrierCommand *command)
{
	Jsonb *reply = NULL;
	ScanKeyData keys[3];
	RowScan *scan;

	make_step_keys(keys, &command->instance, command->step);
	ScanKeyInit(&keys[2], 3, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(label(command)));
	scan = rows_scan(rows_open(&refusals, AccessShareLock), &refusals_by_command, NULL, 3, keys);
	if (rows_next(scan))
		reply = DatumGetJsonbPCopy(rows_value(scan, REFUSAL_REPLY));
	rows_end_and_close(scan);
	return reply;
}

static void
insert_refusal(const BarrierCommand *command, Jsonb *reply)
{
	Relation rel = rows_open(&refusals, RowExclusiveLock);
	Datum values[] = {UUIDPGetDatum(&command->instance), CStringGetTextDatum(command->step),
					  CStringGetTextDatum(label(command)), JsonbPGetDatum(reply)};
	bool nulls[REFUSAL_COLUMNS] = {0};

	rows_insert(rel, values, nulls);
	rows_close(rel);
}

/* The reply that the command has had, or that a success under another token gives it. */
static Jsonb *
recall(RowScan *scan, const BarrierCommand *command)
{
	Jsonb *reply = find_refusal(command);

	if (reply == NULL && !rows_is_null(scan, success_column(command)))
		reply = DatumGetJsonbPCopy(rows_value(scan, success_column(command)));
	if (reply == NULL)
		return NULL;

	/* The caller has nothing of its own to commit, and may well roll back. */
	gate_flush_row(scan->slot);
	if (gate_has_standbys())
		(void) gate_pass(PG_INT64_MAX);

	if (command->expires_at > DatumGetTimestampTz(rows_value(scan, BARRIER_EXPIRES_AT)))
		update_step(scan, command, BARRIER_EXPIRES_AT, TimestampTzGetDatum(command->expires_at));
	return reply;
}

void
barrier_record(const BarrierCommand *command, bool ok, Jsonb *reply)
{
	RowScan *scan = scan_step(&command->instance, command->step);
	const char *admitted = rows_next(scan) ? rows_cstring(scan, BARRIER_ADMITTED) : NULL;

	if (admitted == NULL || strcmp(admitted, label(command)) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot record a command that is not admitted in this transaction"),
				detail_step(&command->instance, command->step),
				errhint("Call saga.admit() first, and saga.record() once if it says to run."));
	if (ok)
		update_step(scan, command, success_column(command), JsonbPGetDatum(reply));
	else
	{
		insert_refusal(command, reply);
		update_step(scan, command, BARRIER_NEEDED,
					BoolGetDatum(!rows_is_null(scan, BARRIER_ACTION) ||
								 !rows_is_null(scan, BARRIER_COMPENSATION)));
	}
	rows_end_and_close(scan);
}

Jsonb *
barrier_admit(const BarrierCommand *command)
{
	bool acted = false;
	bool barred = false;
	bool ok = false;
	Jsonb *reply = NULL;
	RowScan *scan;

	watch_transaction();
	scan = take_step(command);
	if (scan)
	{
		if (!rows_is_null(scan, BARRIER_ADMITTED))
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("a command of the same step is admitted and not yet recorded"),
					detail_step(&command->instance, command->step),
					errhint("Call saga.record() for it first."));
		acted = !rows_is_null(scan, BARRIER_ACTION);
		barred = !rows_is_null(scan, BARRIER_COMPENSATION);
		reply = recall(scan, command);
		if (reply == NULL)
			update_step(scan, command, BARRIER_ADMITTED, CStringGetTextDatum(label(command)));
		rows_end_and_close(scan);
		if (reply)
			return reply;
	}

	if (barred)
		reply = barrier_command_refusal(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
										"action came after its compensation", NULL);
	else if (GetCurrentTimestamp() >= command->expires_at)
		reply = barrier_command_refusal(ERRCODE_QUERY_CANCELED, "command has expired", NULL);
	else if (command->compensates && !acted)
	{
		ok = true;
		reply = barrier_command_reply(ok, NULL);
	}
	if (reply)
		barrier_record(command, ok, reply);
	return reply;
}

static void
expect_record(const BarrierCommand *command)
{
	Size step_size = strlen(command->step) + 1;
	Admission *admission =
		MemoryContextAlloc(TopTransactionContext, offsetof(Admission, step) + step_size);

	admission->next = admissions;
	admission->instance = command->instance;
	memcpy(admission->step, command->step, step_size);
	admissions = admission;
}

Datum
saga_admit(PG_FUNCTION_ARGS)
{
	BarrierCommand command = barrier_command_parse(arguments_json(fcinfo, 0, "command"));
	TupleDesc columns;
	Jsonb *reply;

	PreventCommandIfReadOnly("saga.admit()");
	reply = barrier_admit(&command);
	if (reply == NULL)
		expect_record(&command);

	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(
		BlessTupleDesc(columns), (Datum[]){BoolGetDatum(reply == NULL), JsonbPGetDatum(reply)},
		(bool[]){false, reply == NULL}));
}

Datum
saga_record(PG_FUNCTION_ARGS)
{
	BarrierCommand command = barrier_command_parse(arguments_json(fcinfo, 0, "command"));
	bool ok = DatumGetBool(arguments_require(fcinfo, 1, "ok"));
	Jsonb *reply =
		barrier_command_reply(ok, PG_ARGISNULL(2) ? NULL : arguments_json(fcinfo, 2, "data"));

	PreventCommandIfReadOnly("saga.record()");
	barrier_record(&command, ok, reply);
	PG_RETURN_JSONB_P(reply);
}
