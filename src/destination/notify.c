/*
 * notify.c
 *		The NOTIFY destination.
 *
 * The relay notifies in a transaction of its own, so writers never meet the
 * lock that serializes the commits of all who notify.
 */
#include "postgres.h"

#include "commands/async.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "common/json.h"
#include "destination/destination.h"
#include "destination/envelope.h"
#include "worker/worker.h"

/*
 * A full queue fails everybody's NOTIFY, and what a failed transaction has put
 * there is read away only after one that succeeds.  So stop half way, and send
 * at a time no more than the rest of the smallest queue would hold.
 */
#define MAX_QUEUE_USAGE 0.5
#define REFERENCES_PER_BATCH 500
#define EVENTS_PER_BATCH 30

/* NOTIFY's own limit is private to async.c. */
#define MAX_PAYLOAD_BYTES (BLCKSZ - NAMEDATALEN - 128 - 1)

/* Another notifier may hold that lock while it waits for a standby. */
#define LOCK_TIMEOUT "100ms"

typedef struct Notify
{
	Destination base;
	char *channel;
	bool whole_event;
} Notify;

/* Shipments whose "transfer" is their destination, in TopMemoryContext. */
static List *queued;

static Destination *
notify_open(JsonbContainer *options)
{
	Notify *notify = palloc0(sizeof(Notify));

	notify->base.concurrency = 1;
	notify->channel = destination_text(options, "channel");
	notify->whole_event = strcmp(destination_text(options, "payload"), "true") == 0;
	notify->base.batch_size = notify->whole_event ? EVENTS_PER_BATCH : REFERENCES_PER_BATCH;

	if (notify->channel[0] == '\0' || strlen(notify->channel) >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid channel name \"%s\"", notify->channel),
				errhint("Give a name of 1 to %d bytes.", NAMEDATALEN - 1));
	return &notify->base;
}

static void
notify_send(Destination *destination, Shipment *shipment)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	shipment->transfer = destination;
	queued = lappend(queued, shipment);
	MemoryContextSwitchTo(caller);
}

static void
notify_cancel(Destination *destination, Shipment *shipment)
{
	queued = list_delete_ptr(queued, shipment);
}

static void
write_reference(StringInfo out, const Message *message)
{
	char id[ID_TEXT_LEN];

	id_format(&message->id, id);
	appendStringInfo(out, "{\"seq\":" INT64_FORMAT ",\"id\":\"%.*s\",\"type\":", message->seq,
					 ID_TEXT_LEN, id);
	json_write_string(out, message->topic);
	appendStringInfoChar(out, '}');
}

static void
notify_shipment(const Shipment *shipment, StringInfo payload)
{
	const Notify *notify = shipment->transfer;

	for (int i = 0; i < shipment->count; i++)
	{
		const Message *message = shipment->messages[i];

		/* Any role can LISTEN, so what is addressed never goes out whole. */
		resetStringInfo(payload);
		if (notify->whole_event && message->origin != MESSAGE_ADDRESSED &&
			message->payload.len <= MAX_PAYLOAD_BYTES)
			envelope_write(payload, message);
		if (payload->len == 0 || payload->len > MAX_PAYLOAD_BYTES)
		{
			resetStringInfo(payload);
			write_reference(payload, message);
		}
		Async_Notify(notify->channel, payload->data);
	}
}

static void
notify_all_queued(void)
{
	StringInfoData payload;
	ListCell *cell;

	worker_begin();
	set_config_option("lock_timeout", LOCK_TIMEOUT, PGC_SUSET, PGC_S_OVERRIDE, GUC_ACTION_LOCAL,
					  true, 0, false);
	if (DatumGetFloat8(OidFunctionCall0(F_PG_NOTIFICATION_QUEUE_USAGE)) >= MAX_QUEUE_USAGE)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the queue is half full, because a listener does not read"));

	initStringInfo(&payload);
	foreach (cell, queued)
		notify_shipment(lfirst(cell), &payload);
	worker_commit();
}

/* What fails here (a full queue, that lock) is never a message's fault. */
static TimestampTz
notify_pump(TimestampTz now)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;
	ListCell *cell;

	if (queued == NIL)
		return DT_NOEND;

	PG_TRY();
	{
		notify_all_queued();
	}
	PG_CATCH();
	{
		error = worker_abort(caller);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);

	foreach (cell, queued)
	{
		Shipment *shipment = lfirst(cell);
		Answer answer = {
			.outcome = error ? OUTCOME_UNAVAILABLE : OUTCOME_DELIVERED,
			.error = error ? psprintf("NOTIFY: %s", error->message) : NULL,
		};

		shipment->finish(shipment, &answer);
	}
	list_free(queued);
	queued = NIL;
	return DT_NOEND;
}

const DestinationKind notify_destination = {
	.name = "notify",
	.open = notify_open,
	.send = notify_send,
	.cancel = notify_cancel,
	.pump = notify_pump,
};
