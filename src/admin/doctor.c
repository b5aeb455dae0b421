/*
 * doctor.c
 *		What outbox.doctor() cannot find out in SQL.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "delivery/subscription.h"
#include "log/scan.h"
#include "worker/census.h"

/* How much of the end of the log is searched for events that nothing wants. */
#define SEARCH_MESSAGES 10000
#define SEARCH_BYTES (64 * 1024 * 1024)

PG_FUNCTION_INFO_V1(outbox_library_version);
PG_FUNCTION_INFO_V1(outbox_workers);
PG_FUNCTION_INFO_V1(outbox_unwanted_events);

Datum
outbox_library_version(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(OUTBOX_SAGA_VERSION));
}

Datum
outbox_workers(PG_FUNCTION_ARGS)
{
	Census census = census_take();
	Datum values[] = {BoolGetDatum(census.preloaded), Int32GetDatum(census.workers),
					  BoolGetDatum(census.starved)};
	bool nulls[lengthof(values)] = {false};
	TupleDesc desc;

	get_call_result_type(fcinfo, NULL, &desc);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), values, nulls));
}

static bool
is_wanted(List *subscriptions, const Message *message)
{
	ListCell *cell;

	foreach (cell, subscriptions)
		if (subscription_wants(lfirst(cell), message))
			return true;
	return false;
}

Datum
outbox_unwanted_events(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List *subscriptions = subscription_list();
	int64 head = scan_head();
	LogScan *scan = scan_begin(Max(head - SEARCH_MESSAGES, 0), NULL);
	Message message;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	scan->skip_holes = true;
	scan->limit = head;
	for (int64 bytes = 0; bytes < SEARCH_BYTES && scan_next(scan, &message);
		 bytes += message.payload.len)
	{
		if (message.origin == MESSAGE_RECEIVED && !is_wanted(subscriptions, &message))
			tuplestore_putvalues(result->setResult, result->setDesc,
								 (Datum[]){PointerGetDatum(cstring_to_text_with_len(
									 message.topic.data, message.topic.len))},
								 (bool[]){false});
	}
	scan_end(scan);
	return (Datum) 0;
}
