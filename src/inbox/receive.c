/*
 * receive.c
 *		Taking events in.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/error.h"
#include "inbox/cloudevent.h"
#include "inbox/echo.h"
#include "inbox/receive.h"
#include "inbox/seen.h"
#include "log/attributes.h"
#include "log/buffer.h"

PG_FUNCTION_INFO_V1(inbox_receive_jsonb);
PG_FUNCTION_INFO_V1(inbox_receive_text);
PG_FUNCTION_INFO_V1(inbox_once_text);
PG_FUNCTION_INFO_V1(inbox_once_uuid);

void (*receive_reply_hook)(const Message *reply, Slice token);

typedef struct Batch
{
	List *messages;
	List *suspects; /* the indexes of those that may be echoes */
	Identity *identities;
	int capacity;
	TimestampTz now;
	MemoryContext scratch;
} Batch;

static void
add_event(Batch *batch, JsonbValue *event)
{
	MemoryContext caller = MemoryContextSwitchTo(batch->scratch);
	int n = list_length(batch->messages);
	Message read;
	Slice id = cloudevent_read(event, batch->now, &read);
	bool same_source =
		n > 0 && slice_equals(read.source, ((Message *) llast(batch->messages))->source);
	Identity identity = identity_make(
		same_source ? batch->identities[n - 1].scope : identity_of_source(read.source), id);
	Message *message;

	MemoryContextSwitchTo(caller);
	if (n == batch->capacity)
	{
		batch->capacity *= 2;
		batch->identities = repalloc(batch->identities, batch->capacity * sizeof(Identity));
	}
	batch->identities[n] = identity;
	if (echo_is_suspect(event, &read))
		batch->suspects = lappend_int(batch->suspects, n);

	read.id = identity.id;
	message = palloc(sizeof(Message) + message_size(&read));
	message_copy(message, &read, (char *) (message + 1));
	batch->messages = lappend(batch->messages, message);
	MemoryContextReset(batch->scratch);
}

static void
add_each(Batch *batch, JsonbContainer *array)
{
	JsonbIterator *iterator = JsonbIteratorInit(array);
	JsonbValue event;

	(void) JsonbIteratorNext(&iterator, &event, false);
	while (JsonbIteratorNext(&iterator, &event, true) == WJB_ELEM)
	{
		CHECK_FOR_INTERRUPTS();
		add_event(batch, &event);
	}
}

/* The index goes into the message, which is all of an error that many clients pass on. */
static void
add_array(Batch *batch, JsonbContainer *array)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		add_each(batch, array);
	}
	PG_CATCH();
	{
		ErrorData *error = error_catch(caller);

		if (error->sqlerrcode != ERRCODE_QUERY_CANCELED)
			error->message =
				psprintf("event at index %d: %s", list_length(batch->messages), error->message);
		ReThrowError(error);
	}
	PG_END_TRY();
}

static void
take(const Message *message)
{
	Slice token = {0};

	if (receive_reply_hook && slice_is(message->topic, "saga.reply"))
		token = attributes_text(message->attributes, "sagatoken");
	if (token.data)
		receive_reply_hook(message, token);
	else
		buffer_append(message);
}

static void
require_writable(const char *function)
{
	PreventCommandIfReadOnly(function);
	PreventCommandIfParallelMode(function);
}

static int
receive(Jsonb *events)
{
	Batch *batch = palloc(sizeof(Batch));
	JsonbValue event;
	bool *is_new;
	int count;
	ListCell *cell;

	require_writable("inbox.receive()");
	*batch = (Batch){
		.identities = palloc(sizeof(Identity)),
		.capacity = 1,
		.now = GetCurrentTimestamp(),
		.scratch = AllocSetContextCreate(CurrentMemoryContext, "outbox_saga event",
										 ALLOCSET_DEFAULT_SIZES),
	};
	JsonbToJsonbValue(events, &event);
	if (JB_ROOT_IS_ARRAY(events) && !JB_ROOT_IS_SCALAR(events))
		add_array(batch, &events->root);
	else
		add_event(batch, &event);
	MemoryContextDelete(batch->scratch);
	if (batch->messages == NIL)
		return 0;

	is_new = palloc(list_length(batch->messages) * sizeof(bool));
	count = seen_record(batch->identities, list_length(batch->messages), is_new);
	count -= echo_drop(batch->messages, batch->suspects, is_new);
	foreach (cell, batch->messages)
		if (is_new[foreach_current_index(cell)])
			take(lfirst(cell));
	return count;
}

Datum
inbox_receive_jsonb(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(receive(DatumGetJsonbP(arguments_require(fcinfo, 0, "event"))));
}

/* For text and json, which are stored alike. */
Datum
inbox_receive_text(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(receive(arguments_parse_json(arguments_require(fcinfo, 0, "event"), "event")));
}

static bool
once(FunctionCallInfo fcinfo, Slice id)
{
	Slice consumer = slice_of_text(DatumGetTextPP(arguments_require(fcinfo, 1, "consumer")));
	Identity identity = identity_make(identity_of_consumer(consumer), id);
	bool is_new;

	/* A missing header tends to arrive as one, and would make all later events duplicates. */
	if (id.len == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"id\" must not be empty"),
				errhint("Pass what tells this event from all others."));
	require_writable("inbox.once()");
	seen_record(&identity, 1, &is_new);
	return is_new;
}

Datum
inbox_once_text(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(once(fcinfo, slice_of_text(DatumGetTextPP(arguments_require(fcinfo, 0, "id")))));
}

Datum
inbox_once_uuid(PG_FUNCTION_ARGS)
{
	char id[ID_TEXT_LEN];

	id_format(DatumGetUUIDP(arguments_require(fcinfo, 0, "id")), id);
	PG_RETURN_BOOL(once(fcinfo, (Slice){id, ID_TEXT_LEN}));
}
