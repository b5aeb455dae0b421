/*
 * history.c
 *		The story of a saga, a row for each event.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "saga/history.h"

#define MAX_ERROR_BYTES 8192

enum
{
	HISTORY_INSTANCE,
	HISTORY_NUMBER,
	HISTORY_STARTED_AT,
	HISTORY_FINISHED_AT,
	HISTORY_POSITION,
	HISTORY_ATTEMPT,
	HISTORY_PHASE,
	HISTORY_OUTCOME,
	HISTORY_SQLSTATE,
	HISTORY_ERROR,
	HISTORY_DETAIL,
	HISTORY_RESULT,
	HISTORY_ACTOR,
	HISTORY_SECRET,
	HISTORY_COLUMNS,
};

static CatalogName events = CATALOG_NAME("saga", "event");
static CatalogName events_in_order = CATALOG_NAME("saga", "event_pkey");

const char *
history_phase_name(SagaPhase phase)
{
	return phase == PHASE_ACTION ? "action" : "compensation";
}

char *
history_clip(Slice message)
{
	return pnstrdup(message.data, pg_mbcliplen(message.data, message.len, MAX_ERROR_BYTES));
}

void
history_append(Instance *instance, const Outcome *outcome, const char *verdict, TimestampTz now)
{
	Relation rel = rows_open(&events, RowExclusiveLock);
	bool keep_content = !instance->erased;
	Datum values[HISTORY_COLUMNS] = {
		[HISTORY_INSTANCE] = UUIDPGetDatum(&instance->id),
		[HISTORY_NUMBER] = Int64GetDatum(++instance->events),
		[HISTORY_STARTED_AT] = TimestampTzGetDatum(outcome->began_at),
		[HISTORY_FINISHED_AT] = TimestampTzGetDatum(now),
		[HISTORY_POSITION] = Int32GetDatum(outcome->step + 1),
		[HISTORY_ATTEMPT] = Int32GetDatum(outcome->attempt),
		[HISTORY_PHASE] = CStringGetTextDatum(history_phase_name(outcome->phase)),
		[HISTORY_OUTCOME] = CStringGetTextDatum(verdict),
		[HISTORY_RESULT] = JsonbPGetDatum(outcome->result),
		[HISTORY_SECRET] = PointerGetDatum(outcome->secret),
	};
	bool nulls[HISTORY_COLUMNS] = {
		[HISTORY_POSITION] = outcome->step == SAGA_NO_STEP,
		[HISTORY_PHASE] = outcome->step == SAGA_NO_STEP,
		[HISTORY_ATTEMPT] = outcome->attempt == 0,
		[HISTORY_RESULT] = outcome->result == NULL || !keep_content,
		[HISTORY_SECRET] = outcome->secret == NULL,
	};

	rows_set_cstring(values, nulls, HISTORY_SQLSTATE,
					 outcome->sqlstate ? unpack_sql_state(outcome->sqlstate) : NULL);
	rows_set_cstring(values, nulls, HISTORY_ERROR, keep_content ? outcome->error : NULL);
	rows_set_cstring(values, nulls, HISTORY_DETAIL, keep_content ? outcome->detail : NULL);
	rows_set_cstring(values, nulls, HISTORY_ACTOR, outcome->actor);
	rows_insert(rel, values, nulls);
	rows_close(rel);
}

/* The rows up to a number, for rows_previous(). */
static RowScan *
scan_back_from(const pg_uuid_t *instance, int64 number)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(instance));
	rows_key_int64(&keys[1], 2, BTLessEqualStrategyNumber, number);
	return rows_scan(rows_open(&events, AccessShareLock), &events_in_order, NULL, 2, keys);
}

static int
read_step(RowScan *scan)
{
	return rows_is_null(scan, HISTORY_POSITION)
			   ? SAGA_NO_STEP
			   : DatumGetInt32(rows_value(scan, HISTORY_POSITION)) - 1;
}

static SagaPhase
read_phase(RowScan *scan)
{
	return strcmp(rows_cstring(scan, HISTORY_PHASE), history_phase_name(PHASE_ACTION)) == 0
			   ? PHASE_ACTION
			   : PHASE_COMPENSATION;
}

bool
history_find_command(const pg_uuid_t *instance, int64 number, SentCommand *command)
{
	RowScan *scan = scan_back_from(instance, number);
	bool found = rows_previous(scan) && DatumGetInt64(rows_value(scan, HISTORY_NUMBER)) == number &&
				 !rows_is_null(scan, HISTORY_SECRET);

	if (found)
		*command = (SentCommand){
			.token = {*instance, number, *DatumGetUUIDP(rows_value(scan, HISTORY_SECRET))},
			.step = read_step(scan),
			.phase = read_phase(scan),
			.attempt = DatumGetInt32(rows_value(scan, HISTORY_ATTEMPT)),
		};
	rows_end_and_close(scan);
	return found;
}

int64
history_last_sending(const Instance *instance, int step)
{
	int64 number = 0;
	RowScan *scan;

	CommandCounterIncrement();
	scan = scan_back_from(&instance->id, instance->events);
	while (number == 0 && rows_previous(scan))
		if (read_step(scan) == step && !rows_is_null(scan, HISTORY_SECRET))
			number = DatumGetInt64(rows_value(scan, HISTORY_NUMBER));
	rows_end_and_close(scan);
	return number;
}

char *
history_last_error(const Instance *instance, int step, bool of_attempt)
{
	SagaPhase phase = saga_phase_of(&instance->state.branches[step]);
	char *error = NULL;
	RowScan *scan;

	CommandCounterIncrement();
	scan = scan_back_from(&instance->id, instance->events);
	while (error == NULL && rows_previous(scan))
		if (read_step(scan) == step && read_phase(scan) == phase &&
			!(of_attempt && rows_is_null(scan, HISTORY_ATTEMPT)))
			error = rows_cstring(scan, HISTORY_ERROR);
	rows_end_and_close(scan);
	return error;
}
