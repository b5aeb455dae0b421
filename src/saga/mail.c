/*
 * mail.c
 *		The rows of saga.mail: what a saga has been told, and has yet to act on.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "saga/mail.h"

enum
{
	MAIL_INSTANCE,
	MAIL_KIND,
	MAIL_SUBJECT,
	MAIL_ID,
	MAIL_POSTED_AT,
	MAIL_OK,
	MAIL_ACTOR,
	MAIL_NOTE,
	MAIL_DATA,
	MAIL_COLUMNS,
};

static CatalogName table = CATALOG_NAME("saga", "mail");
static CatalogName by_subject = CATALOG_NAME("saga", "mail_pkey");

uint64 mail_appended;

void
mail_append(const Instance *instance, const Mail *mail)
{
	Relation rel = rows_open(&table, RowExclusiveLock);
	TimestampTz now = GetCurrentTimestamp();
	Datum values[MAIL_COLUMNS] = {
		[MAIL_INSTANCE] = UUIDPGetDatum(&instance->id),
		[MAIL_KIND] = CharGetDatum(mail->kind),
		[MAIL_SUBJECT] = CStringGetTextDatum(mail->subject),
		[MAIL_ID] = id_to_datum(id_generate(now)),
		[MAIL_POSTED_AT] = TimestampTzGetDatum(now),
		[MAIL_OK] = BoolGetDatum(mail->ok),
		[MAIL_DATA] = JsonbPGetDatum(mail->data),
	};
	bool nulls[MAIL_COLUMNS] = {[MAIL_DATA] = mail->data == NULL || instance->erased};

	rows_set_cstring(values, nulls, MAIL_ACTOR, mail->actor);
	rows_set_cstring(values, nulls, MAIL_NOTE, instance->erased ? NULL : mail->note);
	rows_insert(rel, values, nulls);
	rows_close(rel);
	instance_remind(instance, now);
	CommandCounterIncrement();
	mail_appended++;
}

/* Returns how many keys there are. */
static int
make_keys(ScanKey keys, const pg_uuid_t *id, const Mail *like)
{
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(id));
	if (like == NULL)
		return 1;
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_CHAREQ, CharGetDatum(like->kind));
	ScanKeyInit(&keys[2], 3, BTEqualStrategyNumber, F_TEXTEQ, CStringGetTextDatum(like->subject));
	return 3;
}

bool
mail_is_in_transit(const pg_uuid_t *id, const Mail *like)
{
	Relation rel = rows_open(&table, AccessShareLock);
	ScanKeyData keys[3];
	TransactionId writer = rows_writer(rel, &by_subject, make_keys(keys, id, like), keys);

	rows_close(rel);
	return TransactionIdIsValid(writer);
}

static Mail *
read_row(RowScan *scan)
{
	Mail *mail = palloc(sizeof(Mail));

	*mail = (Mail){
		.kind = DatumGetChar(rows_value(scan, MAIL_KIND)),
		.subject = rows_cstring(scan, MAIL_SUBJECT),
		.ok = DatumGetBool(rows_value(scan, MAIL_OK)),
		.data =
			rows_is_null(scan, MAIL_DATA) ? NULL : DatumGetJsonbPCopy(rows_value(scan, MAIL_DATA)),
		.note = rows_cstring(scan, MAIL_NOTE),
		.posted_at = DatumGetTimestampTz(rows_value(scan, MAIL_POSTED_AT)),
		.actor = rows_cstring(scan, MAIL_ACTOR),
		.row = scan->slot->tts_tid,
	};
	return mail;
}

static int
compare_age(const ListCell *a, const ListCell *b)
{
	return timestamp_cmp_internal(((const Mail *) lfirst(a))->posted_at,
								  ((const Mail *) lfirst(b))->posted_at);
}

List *
mail_read(const pg_uuid_t *id, const Mail *like, Snapshot snapshot, int limit)
{
	ScanKeyData keys[3];
	RowScan *scan = rows_scan(rows_open(&table, AccessShareLock), &by_subject, snapshot,
							  make_keys(keys, id, like), keys);
	List *found = NIL;

	while (list_length(found) < limit && rows_next(scan))
		found = lappend(found, read_row(scan));
	rows_end_and_close(scan);
	list_sort(found, compare_age);
	return found;
}

void
mail_remove(Mail *mail)
{
	Relation rel = rows_open(&table, RowExclusiveLock);

	rows_delete(rel, &mail->row);
	rows_close(rel);
}

void
mail_discard(const pg_uuid_t *id)
{
	ScanKeyData keys[3];
	RowScan *scan = rows_scan(rows_open(&table, RowExclusiveLock), &by_subject, NULL,
							  make_keys(keys, id, NULL), keys);

	while (rows_next(scan))
		if (rows_try_lock(scan))
			rows_delete(scan->rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
}
