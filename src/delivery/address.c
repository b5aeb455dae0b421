/*
 * address.c
 *		Messages for one subscription, whose sender waits for an answer.
 *
 * Such a message has a row in outbox.awaited from its own transaction on, until
 * it is withdrawn.  So the sender touches no ledger and takes none of its locks:
 * whoever is about to deliver the message looks for the row.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "common/rows.h"
#include "delivery/address.h"
#include "log/buffer.h"

const AddressHook *address_hook;

static MemoryContext notes_context;
static List *notes; /* on answers that are yet to be recorded */

static CatalogName awaited = CATALOG_NAME("outbox", "awaited");
static CatalogName awaited_by_id = CATALOG_NAME("outbox", "awaited_pkey");

void
address_send(const Message *message)
{
	Datum id = UUIDPGetDatum(&message->id);
	bool isnull = false;
	Relation rel;

	Assert(message->origin == MESSAGE_ADDRESSED);
	buffer_append(message);
	rel = rows_open(&awaited, RowExclusiveLock);
	rows_insert(rel, &id, &isnull);
	rows_close(rel);
}

static RowScan *
scan_awaited(const pg_uuid_t *id, LOCKMODE lockmode)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, UUIDPGetDatum(id));
	return rows_scan(rows_open(&awaited, lockmode), &awaited_by_id, NULL, 1, &key);
}

bool
address_withdraw(const pg_uuid_t *id)
{
	RowScan *scan;
	bool found;

	/* This very command may have sent it, or withdrawn it. */
	CommandCounterIncrement();
	scan = scan_awaited(id, RowExclusiveLock);
	found = rows_next(scan);
	if (found)
		rows_delete(scan->rel, &scan->slot->tts_tid);
	rows_end_and_close(scan);
	return found;
}

bool
address_is_withdrawn(const pg_uuid_t *id)
{
	RowScan *scan = scan_awaited(id, AccessShareLock);
	bool found = rows_next(scan);

	rows_end_and_close(scan);
	return !found;
}

void
address_take_answer(const Subscription *subscription, const Message *message, Answer *answer)
{
	MemoryContext caller;
	void *note;

	if (notes_context == NULL)
		notes_context =
			AllocSetContextCreate(TopMemoryContext, "outbox_saga answers", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(notes_context);
	note = address_hook->judge(subscription, message, answer);
	if (note)
		notes = lappend(notes, note);
	MemoryContextSwitchTo(caller);
}

bool
address_has_answers(void)
{
	return notes != NIL;
}

void
address_record_answers(void)
{
	ListCell *cell;

	foreach (cell, notes)
		address_hook->record(lfirst(cell));
	notes = NIL;
	if (notes_context)
		MemoryContextReset(notes_context);
}

const char *
address_record_failure(const Subscription *subscription, const Message *message, const char *error)
{
	Answer answer = {.outcome = OUTCOME_FAILED, .error = error};
	void *note = address_hook->judge(subscription, message, &answer);

	if (note)
		address_hook->record(note);
	return answer.error;
}
