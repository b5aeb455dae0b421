/*
 * echo.c
 *		Recognizing this database's own messages when another forwards them back.
 *
 * Publishing records nothing in inbox.seen, and the source proves nothing, since
 * databases on two servers may have one name.  So the log is asked.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "common/json.h"
#include "inbox/echo.h"
#include "log/attributes.h"
#include "log/publish.h"
#include "log/scan.h"

typedef struct Wanted
{
	pg_uuid_t id;
	int index;
} Wanted;

bool
echo_is_suspect(JsonbValue *event, const Message *message)
{
	return slice_equals(message->source, publish_source()) &&
		   json_member(event->val.binary.data, ATTRIBUTE_RECEIVED_ID) != NULL;
}

static int
search_log(HTAB *wanted, TimestampTz since, bool *is_new)
{
	LogScan *scan = scan_begin(scan_position_before(since), NULL);
	Message message;
	int found = 0;

	scan->skip_holes = true;
	while (hash_get_num_entries(wanted) > 0 && scan_next(scan, &message))
	{
		Wanted *echo = message.origin == MESSAGE_PUBLISHED
						   ? hash_search(wanted, &message.id, HASH_REMOVE, NULL)
						   : NULL;

		if (echo)
		{
			is_new[echo->index] = false;
			found++;
		}
	}
	scan_end(scan);
	return found;
}

int
echo_drop(List *messages, List *suspects, bool *is_new)
{
	HASHCTL shape = {
		.keysize = sizeof(pg_uuid_t), .entrysize = sizeof(Wanted), .hcxt = CurrentMemoryContext};
	TimestampTz since = DT_NOEND;
	HTAB *wanted;
	ListCell *cell;

	if (suspects == NIL)
		return 0;
	wanted = hash_create("outbox_saga echoes", list_length(suspects), &shape,
						 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	foreach (cell, suspects)
	{
		const Message *message = list_nth(messages, lfirst_int(cell));

		if (is_new[lfirst_int(cell)])
		{
			Wanted *entry = hash_search(wanted, &message->id, HASH_ENTER, NULL);

			entry->index = lfirst_int(cell);
			since = Min(since, message->created_at);
		}
	}
	return search_log(wanted, since, is_new);
}
