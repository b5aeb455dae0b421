/*
 * instance.c
 *		One saga's row: reading it, locking it, and writing it back.
 *
 * Only the holder of the row's lock makes transitions.  An executor skips a
 * locked row, so whoever locks one must carry on with it or wake the executors.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/slice.h"
#include "saga/instance.h"
#include "worker/wake.h"

enum
{
	INSTANCE_ID,
	INSTANCE_DEFINITION,
	INSTANCE_STARTED_AT,
	INSTANCE_UPDATED_AT,
	INSTANCE_DEADLINE,
	INSTANCE_QUEUED_FOR,
	INSTANCE_EVENTS,
	INSTANCE_POSITION,
	INSTANCE_CULPRIT,
	INSTANCE_ATTEMPTING,
	INSTANCE_ERASED,
	INSTANCE_STATUS,
	INSTANCE_PROGRESS,
	INSTANCE_QUEUED_ROLE,
	INSTANCE_BRANCHES,
	INSTANCE_KEY,
	INSTANCE_CAUSE,
	INSTANCE_ERROR,
	INSTANCE_ATTRIBUTES,
	INSTANCE_LOCKS,
	INSTANCE_DATA,
	INSTANCE_COLUMNS,
};

/* The elements that "branches" has for each step. */
enum
{
	BRANCH_POSITION,
	BRANCH_RETRY_ATTEMPTS,
	BRANCH_WAITING,
	BRANCH_COMMAND,
	BRANCH_BEGAN_AT,
	BRANCH_RETRY_AT,
	BRANCH_ELEMENTS,
};

static CatalogName instances = CATALOG_NAME("saga", "instance");
static CatalogName instances_by_id = CATALOG_NAME("saga", "instance_pkey");

static const char *const status_names[] = {
	[SAGA_RUNNING] = "running",		[SAGA_COMPENSATING] = "compensating",
	[SAGA_COMPLETED] = "completed", [SAGA_COMPENSATED] = "compensated",
	[SAGA_STUCK] = "stuck",			[SAGA_QUEUED] = "queued",
};

const char *
instance_status_name(SagaStatus status)
{
	return status_names[status];
}

char *
instance_id_text(const pg_uuid_t *id)
{
	return DatumGetCString(DirectFunctionCall1(uuid_out, UUIDPGetDatum(id)));
}

RowScan *
instance_open(const pg_uuid_t *id, Snapshot snapshot, LOCKMODE lockmode)
{
	ScanKeyData key;
	RowScan *scan;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(id));
	scan = rows_scan(rows_open(&instances, lockmode), &instances_by_id, snapshot, 1, &key);
	if (rows_next(scan))
		return scan;
	rows_end_and_close(scan);
	return NULL;
}

RowScan *
instance_require(const pg_uuid_t *id, LOCKMODE lockmode)
{
	RowScan *scan = instance_open(id, NULL, lockmode);

	if (scan == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("saga instance %s does not exist", instance_id_text(id)),
				errhint("Pass an id that saga.start() returned, in a transaction that committed."));
	return scan;
}

static void
report_corruption(const char *column)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("invalid value in column \"%s\" of saga.instance", column));
}

static Slice
read_slice(RowScan *scan, int column)
{
	return slice_of_text(DatumGetTextPP(rows_value(scan, column)));
}

static SagaStatus
read_status(RowScan *scan)
{
	Slice name = read_slice(scan, INSTANCE_STATUS);
	SagaStatus status = SAGA_RUNNING;

	while (!slice_equals(name, slice_of_cstring(status_names[status])))
		if (++status == lengthof(status_names))
			report_corruption("status");
	return status;
}

static void
read_branches(RowScan *scan, Branch *branches, int nsteps)
{
	Datum *elements;
	int count;

	deconstruct_array(DatumGetArrayTypeP(rows_value(scan, INSTANCE_BRANCHES)), INT8OID,
					  sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE, &elements, NULL, &count);
	for (; count >= BRANCH_ELEMENTS; count -= BRANCH_ELEMENTS, elements += BRANCH_ELEMENTS)
	{
		int64 step = DatumGetInt64(elements[BRANCH_POSITION]) - 1;

		if (step < 0 || step >= nsteps)
			report_corruption("branches");
		branches[step].attempts = (int) DatumGetInt64(elements[BRANCH_RETRY_ATTEMPTS]);
		branches[step].waiting = DatumGetInt64(elements[BRANCH_WAITING]) != 0;
		branches[step].command = DatumGetInt64(elements[BRANCH_COMMAND]);
		branches[step].began_at = DatumGetInt64(elements[BRANCH_BEGAN_AT]);
		branches[step].retry_at = DatumGetInt64(elements[BRANCH_RETRY_AT]);
	}
}

static SagaState
read_state(RowScan *scan, int nsteps)
{
	Slice progress = read_slice(scan, INSTANCE_PROGRESS);
	SagaState state = {
		.status = read_status(scan),
		.deadline = DatumGetTimestampTz(rows_value(scan, INSTANCE_DEADLINE)),
		.culprit = rows_is_null(scan, INSTANCE_CULPRIT)
					   ? SAGA_NO_STEP
					   : DatumGetInt32(rows_value(scan, INSTANCE_CULPRIT)) - 1,
		.branches = palloc0(nsteps * sizeof(Branch)),
	};

	state.lacks_locks = state.status == SAGA_QUEUED;
	if (progress.len != nsteps)
		report_corruption("progress");
	for (int i = 0; i < nsteps; i++)
		state.branches[i].progress = (Progress) progress.data[i];
	if (!rows_is_null(scan, INSTANCE_BRANCHES))
		read_branches(scan, state.branches, nsteps);
	return state;
}

Instance *
instance_read(RowScan *scan)
{
	Instance *instance = palloc(sizeof(Instance));
	pg_uuid_t id = *DatumGetUUIDP(rows_value(scan, INSTANCE_ID));
	const Definition *definition =
		definition_get(DatumGetInt64(rows_value(scan, INSTANCE_DEFINITION)));

	if (definition == NULL)
		report_corruption("definition");
	*instance = (Instance){
		.id = id,
		.definition = definition,
		.state = read_state(scan, definition->plan.nsteps),
		.started_at = DatumGetTimestampTz(rows_value(scan, INSTANCE_STARTED_AT)),
		.updated_at = DatumGetTimestampTz(rows_value(scan, INSTANCE_UPDATED_AT)),
		.events = DatumGetInt64(rows_value(scan, INSTANCE_EVENTS)),
		.attempting = DatumGetBool(rows_value(scan, INSTANCE_ATTEMPTING)),
		.erased = DatumGetBool(rows_value(scan, INSTANCE_ERASED)),
		.key = rows_cstring(scan, INSTANCE_KEY),
		.cause = rows_cstring(scan, INSTANCE_CAUSE),
		.error = rows_cstring(scan, INSTANCE_ERROR),
		.attributes = rows_cstring(scan, INSTANCE_ATTRIBUTES),
		.data = datumCopy(rows_value(scan, INSTANCE_DATA), false, -1),
		.queued = {.role = rows_cstring(scan, INSTANCE_QUEUED_ROLE), .instance = id},
		.row = scan->slot->tts_tid,
	};
	if (instance->queued.role)
		instance->queued.due = DatumGetTimestampTz(rows_value(scan, INSTANCE_QUEUED_FOR));
	if (!rows_is_null(scan, INSTANCE_LOCKS))
		instance->locks = datumCopy(rows_value(scan, INSTANCE_LOCKS), false, -1);
	return instance;
}

Instance *
instance_get(const pg_uuid_t *id)
{
	RowScan *scan = instance_require(id, AccessShareLock);
	Instance *instance = instance_read(scan);

	rows_end_and_close(scan);
	return instance;
}

Instance *
instance_lock(const pg_uuid_t *id)
{
	for (;;)
	{
		RowScan *scan = instance_require(id, RowExclusiveLock);
		Instance *instance = instance_read(scan);
		bool ours;

		/* The next step would miss what the earlier ones wrote. */
		if (IsolationUsesXactSnapshot() &&
			!table_tuple_satisfies_snapshot(scan->rel, scan->slot, GetTransactionSnapshot()))
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not serialize access due to a concurrent step of the saga"),
					errhint("The transaction might succeed if retried."));

		instance_hand_back(instance);
		ours = rows_lock(scan);
		rows_end_and_close(scan);
		if (ours)
			return instance;
	}
}

void
instance_hand_back(const Instance *instance)
{
	if (instance->queued.role)
		wake_if_due_after_transaction(routine_executor_role(instance->queued.role),
									  instance->queued.due);
}

void
instance_remind(const Instance *instance, TimestampTz due)
{
	queue_remind(instance->definition->role, &instance->id, due);
}

static const char *
routine_role(const Instance *instance, const SagaMove *move)
{
	if (move->kind != MOVE_ATTEMPT)
		return NULL;
	return instance->definition->steps[move->step].actions[move->phase].role;
}

bool
instance_runs_routine(const Instance *instance, const SagaMove *move)
{
	return routine_role(instance, move) != NULL;
}

const char *
instance_role(const Instance *instance, const SagaMove *move)
{
	const char *role = routine_role(instance, move);

	return role ? role : instance->definition->role;
}

SagaMove
instance_next_move(const Instance *instance, TimestampTz now)
{
	return saga_next_move(&instance->definition->plan, &instance->state, now);
}

int
instance_step(const Instance *instance, TimestampTz now)
{
	if (instance->state.status == SAGA_STUCK)
		for (int i = 0; i < instance->definition->plan.nsteps; i++)
			if (saga_is_stuck(&instance->state.branches[i]))
				return i;
	return instance_next_move(instance, now).step;
}

/*
 * Both are due, or the entry comes no later than is wanted.  The next timeout is
 * seldom reached, so it is filed only once the one before it has come up.
 */
static bool
will_do(const QueueEntry *queued, const QueueEntry *wanted, TimestampTz now, TimestampTz not_before)
{
	if (!queued->role || !wanted->role || strcmp(queued->role, wanted->role) != 0)
		return false;
	if (wanted->due <= now)
		return queued->due <= now;
	return queued->due > now && queued->due >= not_before && queued->due <= wanted->due;
}

static void
requeue(Instance *instance, TimestampTz now, TimestampTz not_before)
{
	SagaMove move = instance_next_move(instance, now);
	QueueEntry *queued = &instance->queued;
	QueueEntry wanted = {.due = Max(move.due, not_before), .instance = instance->id};

	if (move.due != SAGA_NEVER)
		wanted.role = instance_role(instance, &move);

	if (will_do(queued, &wanted, now, not_before))
		return;
	if (queued->role)
		queue_remove(queued);
	if (wanted.role)
		queue_add(&wanted);
	*queued = wanted;
}

static Datum
progress_to_text(const Branch *branches, int nsteps)
{
	text *letters = palloc(VARHDRSZ + nsteps);

	SET_VARSIZE(letters, VARHDRSZ + nsteps);
	for (int i = 0; i < nsteps; i++)
		VARDATA(letters)[i] = (char) branches[i].progress;
	return PointerGetDatum(letters);
}

/* NULL if no step is failing or waiting. */
static ArrayType *
branches_to_array(const Branch *branches, int nsteps)
{
	Datum *elements = NULL;
	int count = 0;

	for (int i = 0; i < nsteps; i++)
	{
		if (branches[i].attempts == 0 && !branches[i].waiting && branches[i].command == 0)
			continue;
		if (elements == NULL)
			elements = palloc(sizeof(Datum) * BRANCH_ELEMENTS * nsteps);
		elements[count + BRANCH_POSITION] = Int64GetDatum(i + 1);
		elements[count + BRANCH_RETRY_ATTEMPTS] = Int64GetDatum(branches[i].attempts);
		elements[count + BRANCH_WAITING] = Int64GetDatum(branches[i].waiting);
		elements[count + BRANCH_COMMAND] = Int64GetDatum(branches[i].command);
		elements[count + BRANCH_BEGAN_AT] = Int64GetDatum(branches[i].began_at);
		elements[count + BRANCH_RETRY_AT] = Int64GetDatum(branches[i].retry_at);
		count += BRANCH_ELEMENTS;
	}
	return elements ? construct_array(elements, count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL,
									  TYPALIGN_DOUBLE)
					: NULL;
}

static void
store(const Instance *instance, TimestampTz now)
{
	const SagaState *state = &instance->state;
	int nsteps = instance->definition->plan.nsteps;
	int step = instance_step(instance, now);
	ArrayType *begun = branches_to_array(state->branches, nsteps);
	ItemPointerData row = instance->row;
	Relation rel = rows_open(&instances, RowExclusiveLock);
	Datum values[INSTANCE_COLUMNS] = {
		[INSTANCE_ID] = UUIDPGetDatum(&instance->id),
		[INSTANCE_DEFINITION] = Int64GetDatum(instance->definition->id),
		[INSTANCE_STARTED_AT] = TimestampTzGetDatum(instance->started_at),
		[INSTANCE_UPDATED_AT] = TimestampTzGetDatum(instance->updated_at),
		[INSTANCE_DEADLINE] = TimestampTzGetDatum(state->deadline),
		[INSTANCE_QUEUED_FOR] = TimestampTzGetDatum(instance->queued.due),
		[INSTANCE_EVENTS] = Int64GetDatum(instance->events),
		[INSTANCE_POSITION] = Int32GetDatum(step + 1),
		[INSTANCE_CULPRIT] = Int32GetDatum(state->culprit + 1),
		[INSTANCE_ATTEMPTING] = BoolGetDatum(instance->attempting),
		[INSTANCE_ERASED] = BoolGetDatum(instance->erased),
		[INSTANCE_STATUS] = CStringGetTextDatum(status_names[state->status]),
		[INSTANCE_PROGRESS] = progress_to_text(state->branches, nsteps),
		[INSTANCE_BRANCHES] = PointerGetDatum(begun),
		[INSTANCE_LOCKS] = instance->locks,
		[INSTANCE_DATA] = instance->data,
	};
	bool nulls[INSTANCE_COLUMNS] = {
		[INSTANCE_QUEUED_FOR] = instance->queued.role == NULL,
		[INSTANCE_POSITION] = step == SAGA_NO_STEP,
		[INSTANCE_CULPRIT] = state->culprit == SAGA_NO_STEP,
		[INSTANCE_BRANCHES] = begun == NULL,
		[INSTANCE_LOCKS] = instance->locks == 0,
	};

	rows_set_cstring(values, nulls, INSTANCE_QUEUED_ROLE, instance->queued.role);
	rows_set_cstring(values, nulls, INSTANCE_KEY, instance->key);
	rows_set_cstring(values, nulls, INSTANCE_CAUSE, instance->cause);
	rows_set_cstring(values, nulls, INSTANCE_ERROR, instance->error);
	rows_set_cstring(values, nulls, INSTANCE_ATTRIBUTES, instance->attributes);

	if (ItemPointerIsValid(&row))
		rows_update(rel, &row, values, nulls);
	else
		rows_insert(rel, values, nulls);
	rows_close(rel);
}

void
instance_write(Instance *instance, TimestampTz now, TimestampTz not_before)
{
	requeue(instance, now, not_before);
	store(instance, now);
	CommandCounterIncrement();
}
