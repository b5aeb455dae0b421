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
#include "saga/instance.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(saga_wait);

typedef struct Watch
{
	const pg_uuid_t *id;
	SagaStatus status;
	bool turned_back;
} Watch;

static bool
has_halted(void *arg)
{
	Watch *watch = arg;
	RowScan *scan = instance_require(watch->id, AccessShareLock);
	HeapTupleHeader row = ExecFetchSlotHeapTuple(scan->slot, false, NULL)->t_data;
	const SagaState *state = &instance_read(scan)->state;

	if (TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot wait for a saga in the transaction that started or ran it"),
				errhint("Commit first, or call saga.run() to run its steps here."));

	watch->status = state->status;
	watch->turned_back = state->culprit != SAGA_NO_STEP;
	if (saga_has_halted(state->status))
		gate_flush_row(scan->slot);
	rows_end_and_close(scan);
	return saga_has_halted(watch->status);
}

Datum
saga_wait(PG_FUNCTION_ARGS)
{
	Watch watch = {.id = DatumGetUUIDP(arguments_require(fcinfo, 0, "id"))};
	int64 timeout = backoff_duration(DatumGetIntervalP(arguments_require(fcinfo, 1, "timeout")));
	TimestampTz deadline = GetCurrentTimestamp() + timeout;

	/* An end that a failover could take back is no end yet. */
	if (wake_await(has_halted, &watch, timeout) && gate_has_standbys() &&
		!gate_pass(deadline - GetCurrentTimestamp()))
		watch.status = watch.turned_back ? SAGA_COMPENSATING : SAGA_RUNNING;
	PG_RETURN_TEXT_P(cstring_to_text(instance_status_name(watch.status)));
}
