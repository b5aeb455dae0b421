/*
 * wait.c
 *		Waiting for a saga to end.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "log/gate.h"
#include "saga/intake.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(saga_wait);

typedef struct Watch
{
	const pg_uuid_t *id;
	SagaStatus status;
	bool turned_back;
} Watch;

/* A late answer is about to move a stuck saga on. */
static bool
is_answered(const Instance *instance, Snapshot snapshot)
{
	ListCell *cell;

	foreach (cell, mail_read(&instance->id, NULL, snapshot, PG_INT32_MAX))
		if (intake_would_move(instance, lfirst(cell)))
			return true;
	return false;
}

static bool
has_halted(void *arg)
{
	Watch *watch = arg;
	RowScan *scan = instance_require(watch->id, AccessShareLock);
	HeapTupleHeader row = ExecFetchSlotHeapTuple(scan->slot, false, NULL)->t_data;
	const Instance *instance = instance_read(scan);
	const SagaState *state = &instance->state;
	bool halted = saga_has_ended(state->status) ||
				  (state->status == SAGA_STUCK && !is_answered(instance, scan->snapshot));

	if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot wait for a saga in the transaction that started or ran it"),
				errhint("Commit first, or call saga.run() to run its steps here."));

	watch->status = state->status;
	watch->turned_back = state->culprit != SAGA_NO_STEP;
	if (halted)
		gate_flush_row(scan->slot);
	rows_end_and_close(scan);
	return halted;
}

Datum
saga_wait(PG_FUNCTION_ARGS)
{
	Watch watch = {.id = arguments_uuid(fcinfo, 0, "id")};
	int64 timeout = backoff_duration(arguments_interval(fcinfo, 1, "timeout"));
	TimestampTz deadline = GetCurrentTimestamp() + timeout;

	/* An end that a failover could take back is no end yet. */
	if (wake_await(wake_subject(watch.id), has_halted, &watch, timeout) && gate_has_standbys() &&
		!gate_pass(deadline - GetCurrentTimestamp()))
		watch.status = watch.turned_back ? SAGA_COMPENSATING : SAGA_RUNNING;
	PG_RETURN_TEXT_P(cstring_to_text(instance_status_name(watch.status)));
}
