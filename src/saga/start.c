/*
 * start.c
 *		Starting a saga, at most once for each key.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "log/attributes.h"
#include "log/publish.h"
#include "saga/attempt.h"
#include "saga/lock.h"

/* With the saga's name, it has to fit an index entry. */
#define MAX_KEY_BYTES 2048

PG_FUNCTION_INFO_V1(saga_start_jsonb);
PG_FUNCTION_INFO_V1(saga_start_text);
PG_FUNCTION_INFO_V1(saga_find);

enum
{
	KEY_NAME,
	KEY_KEY,
	KEY_INSTANCE,
	KEY_DATA,
	KEY_COLUMNS,
};

static CatalogName keys = CATALOG_NAME("saga", "instance_key");
static CatalogName by_key = CATALOG_NAME("saga", "instance_by_key");

static void
make_scan_keys(ScanKey scan_keys, text *name, text *key)
{
	ScanKeyInit(&scan_keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ, PointerGetDatum(key));
	ScanKeyInit(&scan_keys[1], 2, BTEqualStrategyNumber, F_TEXTEQ, PointerGetDatum(name));
}

/*
 * Wait until no other transaction has inserted the key and is still open, and
 * keep others from inserting it.  The lock is a short one, so that a transaction
 * can start more sagas than the lock table has room for.
 */
static void
lock_key(Relation rel, ScanKey scan_keys, uint32 hash)
{
	for (;;)
	{
		TransactionId writer;

		LockDatabaseObject(RelationGetRelid(rel), hash, 0, ExclusiveLock);
		writer = rows_writer(rel, &by_key, 2, scan_keys);
		if (!TransactionIdIsValid(writer))
			return;
		UnlockDatabaseObject(RelationGetRelid(rel), hash, 0, ExclusiveLock);
		XactLockTableWait(writer, NULL, NULL, XLTW_None);
	}
}

/* The instance that has the key: "id" if the key is new. */
static pg_uuid_t
claim_key(text *name, text *key, Jsonb *data, pg_uuid_t id)
{
	Relation rel = rows_open(&keys, RowExclusiveLock);
	uint32 hash = hash_bytes((unsigned char *) VARDATA_ANY(key), (int) VARSIZE_ANY_EXHDR(key));
	Datum values[] = {PointerGetDatum(name), PointerGetDatum(key), UUIDPGetDatum(&id),
					  JsonbPGetDatum(data)};
	bool nulls[KEY_COLUMNS] = {0};
	ScanKeyData scan_keys[2];
	RowScan *scan;

	make_scan_keys(scan_keys, name, key);
	lock_key(rel, scan_keys, hash);
	scan = rows_scan(rel, &by_key, NULL, 2, scan_keys);
	if (!rows_next(scan))
		rows_insert(rel, values, nulls);
	else if (rows_is_null(scan, KEY_DATA) ||
			 DatumGetBool(
				 DirectFunctionCall2(jsonb_eq, rows_value(scan, KEY_DATA), values[KEY_DATA])))
		id = *DatumGetUUIDP(rows_value(scan, KEY_INSTANCE));
	else
		ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
				errmsg("saga \"%s\" was already started with key \"%s\" and other data",
					   text_to_cstring(name), text_to_cstring(key)),
				errhint("Use a new key for a new saga, or saga.find() for the existing one."));
	rows_end(scan);
	UnlockDatabaseObject(RelationGetRelid(rel), hash, 0, ExclusiveLock);
	rows_close(rel);
	return id;
}

/* Steps with no action stand for this transaction's work, so they are done already. */
static void
pass_steps_without_action(Instance *instance, TimestampTz now)
{
	const PlanStep *steps = instance->definition->plan.steps;

	for (SagaMove move = instance_next_move(instance, now);
		 move.kind == MOVE_ATTEMPT && steps[move.step].work[move.phase] == WORK_NONE;
		 move = instance_next_move(instance, now))
	{
		Outcome outcome = attempt_make(instance, &move, NULL, now);

		outcome_apply(instance, &outcome, now);
	}
}

static void
check_key(text *key)
{
	int bytes = (int) VARSIZE_ANY_EXHDR(key);

	if (bytes > MAX_KEY_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("key is too long"),
				errdetail("It has %d bytes, and the limit is %d.", bytes, MAX_KEY_BYTES),
				errhint("Use an identifier, or a hash of the value."));
}

static Datum
start(FunctionCallInfo fcinfo, Jsonb *data)
{
	text *name = DatumGetTextPP(arguments_require(fcinfo, 0, "name"));
	const Definition *definition = definition_find(name);
	Datum locks = PG_ARGISNULL(3) ? 0 : lock_names(PG_GETARG_ARRAYTYPE_P(3));
	TimestampTz now = GetCurrentTimestamp();
	Instance instance = {
		.id = id_generate(now),
		.definition = definition,
		.state = saga_initial_state(
			&definition->plan, palloc(definition->plan.nsteps * sizeof(Branch)),
			definition->timeout > 0 ? now + definition->timeout : SAGA_NEVER, locks != 0),
		.started_at = now,
		.updated_at = now,
		.locks = locks,
		.data = JsonbPGetDatum(data),
	};
	Slice attributes = attributes_make(NULL, true);

	PreventCommandIfReadOnly("saga.start()");
	if (!JB_ROOT_IS_OBJECT(data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a saga's data must be a JSON object"),
				errhint("Write it like {\"order_id\": 7}."));

	/* A compensation that could not carry it would leave the saga stuck for good. */
	(void) publish_payload(data);

	if (!PG_ARGISNULL(2))
	{
		text *key = PG_GETARG_TEXT_PP(2);
		pg_uuid_t holder;

		check_key(key);
		holder = claim_key(name, key, data, instance.id);
		if (memcmp(&holder, &instance.id, UUID_LEN) != 0)
			return id_to_datum(holder);
		instance.key = text_to_cstring(key);
	}
	if (attributes.len > 0)
		instance.attributes = slice_to_cstring(attributes);

	if (locks)
		lock_request(&instance);
	pass_steps_without_action(&instance, now);
	instance_write(&instance, now, now);
	return id_to_datum(instance.id);
}

Datum
saga_start_jsonb(PG_FUNCTION_ARGS)
{
	return start(fcinfo, DatumGetJsonbP(arguments_require(fcinfo, 1, "data")));
}

/* For text and json, which are stored alike. */
Datum
saga_start_text(PG_FUNCTION_ARGS)
{
	return start(fcinfo, arguments_parse_json(arguments_require(fcinfo, 1, "data"), "data"));
}

Datum
saga_find(PG_FUNCTION_ARGS)
{
	text *name = DatumGetTextPP(arguments_require(fcinfo, 0, "name"));
	text *key = DatumGetTextPP(arguments_require(fcinfo, 1, "key"));
	Relation rel = rows_open(&keys, AccessShareLock);
	ScanKeyData scan_keys[2];
	RowScan *scan;
	Datum id;

	make_scan_keys(scan_keys, name, key);
	scan = rows_scan(rel, &by_key, NULL, 2, scan_keys);
	if (!rows_next(scan))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("saga \"%s\" has no instance with key \"%s\"", text_to_cstring(name),
					   text_to_cstring(key)),
				errhint("The view saga.instances lists the keys."));
	id = id_to_datum(*DatumGetUUIDP(rows_value(scan, KEY_INSTANCE)));
	rows_end_and_close(scan);
	return id;
}
