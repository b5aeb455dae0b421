/*
 * broker_record.c
 *		A message as a broker's record.
 *
 * The record is a copy, since a driver that was hung up on may outlive the message.
 */
#include "postgres.h"

#include "nodes/pg_list.h"

#include "destination/broker_record.h"
#include "destination/envelope.h"
#include "log/attributes.h"

typedef struct Draft
{
	List *attributes; /* of Header, without the prefix */
	Size bytes;
} Draft;

static void
note_attribute(void *arg, Slice name, Slice value)
{
	Draft *draft = arg;
	Header *header = palloc(sizeof(Header));

	*header = (Header){slice_to_cstring(name), value};
	draft->attributes = lappend(draft->attributes, header);
	draft->bytes += sizeof(Header) + name.len + 1 + value.len;
}

static Slice
put(char **space, Slice bytes)
{
	Slice copy = {*space, bytes.len};

	if (bytes.data == NULL)
		return bytes;
	memcpy(*space, bytes.data, bytes.len);
	*space += bytes.len;
	return copy;
}

Record *
broker_record_create(const Message *message, const char *route, Format format, const char *prefix)
{
	char id_space[ID_TEXT_LEN];
	Slice id = envelope_to_utf8(attributes_event_id(message, id_space));
	Slice adopted = attributes_text(message->attributes, "rowid");
	Slice row_id = adopted.data ? envelope_to_utf8(adopted) : id;
	Slice type = envelope_to_utf8(message->topic);
	Slice key = message->key.data ? envelope_to_utf8(message->key) : message->key;
	Body body = format_body(format, &(Shipment){.count = 1, .messages = &message});
	Slice content_type = format_content_type(format, message);
	Draft draft = {0};
	Size size = sizeof(Record) + strlen(route) + 1 + id.len + row_id.len + type.len + key.len +
				content_type.len;
	Record *record;
	ListCell *cell;
	char *space;

	if (format == FORMAT_BINARY)
		format_visit_attributes(format, message, note_attribute, &draft);
	size += draft.bytes + list_length(draft.attributes) * strlen(prefix);
	for (int i = 0; i < body.count; i++)
		size += body.pieces[i].len;
	if ((record = malloc(size)) == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));

	*record = (Record){.size = size};
	record->route = space = (char *) &record->headers[list_length(draft.attributes)];
	space = stpcpy(space, route) + 1;
	record->content_type = put(&space, content_type);
	record->id = put(&space, id);
	record->row_id = put(&space, row_id);
	record->type = put(&space, type);
	record->key = put(&space, key);
	record->body.data = space;
	for (int i = 0; i < body.count; i++)
		record->body.len += put(&space, body.pieces[i]).len;
	foreach (cell, draft.attributes)
	{
		const Header *attribute = lfirst(cell);
		Header *header = &record->headers[record->nheaders++];

		header->name = space;
		space = stpcpy(stpcpy(space, prefix), attribute->name) + 1;
		header->value = put(&space, attribute->value);
	}
	return record;
}
