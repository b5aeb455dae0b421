/*
 * format.c
 *		Messages as the body and headers of an HTTP request.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/json.h"
#include "destination/envelope.h"
#include "destination/format.h"
#include "destination/percent.h"
#include "common/signature.h"
#include "log/attributes.h"

/* Up to here a copy is cheaper, since the request then leaves in one write. */
#define MAX_COPIED_PAYLOAD (64 * 1024)

/* A form is made from jsonb, and repeats a name for each value under it. */
#define MAX_FORM_PAYLOAD (1024 * 1024)
#define MAX_FORM_BYTES (4 * MAX_FORM_PAYLOAD)

static const struct
{
	const char *name;
	const char *content_type;
} formats[] = {
	[FORMAT_STRUCTURED] = {"structured", "application/cloudevents+json"},
	[FORMAT_BINARY] = {"binary", "application/json"},
	[FORMAT_FORM] = {"form", "application/x-www-form-urlencoded"},
	[FORMAT_BATCH] = {NULL, "application/cloudevents-batch+json"},
};

Format
format_choose(const char *name, int batch_size)
{
	for (Format format = 0; format < FORMAT_BATCH; format++)
	{
		if (strcmp(name, formats[format].name) != 0)
			continue;
		if (batch_size > 1 && format != FORMAT_STRUCTURED)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("cannot send batches in format \"%s\"", name),
					errhint("Use the format \"structured\", or a batch_size of 1."));
		return batch_size > 1 ? FORMAT_BATCH : format;
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown format \"%s\"", name),
			errhint("Use \"structured\", \"binary\" or \"form\"."));
}

/* What the inbox has kept of a received event, as plain text; no data if there is none. */
static Slice
received(const Message *message, const char *attribute)
{
	return message->origin == MESSAGE_RECEIVED ? attributes_text(message->attributes, attribute)
											   : (Slice){0};
}

Slice
format_content_type(Format format, const Message *message)
{
	Slice given;
	StringInfoData type;

	if (format != FORMAT_BINARY)
		return slice_of_cstring(formats[format].content_type);
	given = received(message, ATTRIBUTE_RECEIVED_CONTENT_TYPE);
	if (given.data == NULL)
		return slice_of_cstring(received(message, ATTRIBUTE_RECEIVED_ENCODING).data
									? "application/octet-stream"
									: formats[format].content_type);
	initStringInfo(&type);
	percent_encode(&type, envelope_to_utf8(given), PERCENT_HEADER);
	return slice_of_buffer(&type);
}

static Body
whole(Slice bytes)
{
	return (Body){1, {bytes}};
}

static Body
events_body(const Shipment *shipment, bool as_batch)
{
	const Message *first = shipment->messages[0];
	StringInfoData out;

	initStringInfo(&out);
	if (shipment->count == 1 && first->payload.len > MAX_COPIED_PAYLOAD)
	{
		appendStringInfoString(&out, as_batch ? "[" : "");
		envelope_write_head(&out, first);
		return (Body){3,
					  {envelope_to_utf8(slice_of_buffer(&out)), envelope_to_utf8(first->payload),
					   slice_of_cstring(as_batch ? "}]" : "}")}};
	}
	if (as_batch)
		envelope_write_batch(&out, shipment->messages, shipment->count);
	else
		envelope_write(&out, first);
	return whole(envelope_to_utf8(slice_of_buffer(&out)));
}

static void
check_form_size(int bytes, int limit)
{
	if (bytes > limit)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("payload is too large for a form: the limit is 1 MB, and 4 MB encoded"));
}

/* What is nested is named like lines[0][sku].  "name" is that of the container, encoded. */
static void
write_form_fields(StringInfo out, StringInfo name, JsonbContainer *container, bool is_top)
{
	JsonbIterator *iterator = JsonbIteratorInit(container);
	JsonbIteratorToken token;
	JsonbValue value;
	int prefix = name->len;

	check_stack_depth();
	(void) JsonbIteratorNext(&iterator, &value, false);
	for (int i = 0;
		 (token = JsonbIteratorNext(&iterator, &value, true)) == WJB_KEY || token == WJB_ELEM; i++)
	{
		name->len = prefix;
		appendStringInfoString(name, is_top ? "" : "%5B");
		if (token == WJB_ELEM)
			appendStringInfo(name, "%d", i);
		else
		{
			percent_encode(name, envelope_to_utf8(json_value_text(&value)), PERCENT_COMPONENT);
			(void) JsonbIteratorNext(&iterator, &value, true);
		}
		appendStringInfoString(name, is_top ? "" : "%5D");

		if (value.type == jbvBinary && JsonContainerSize(value.val.binary.data) > 0)
		{
			write_form_fields(out, name, value.val.binary.data, false);
			continue;
		}
		appendStringInfoString(out, out->len > 0 ? "&" : "");
		slice_append(out, slice_of_buffer(name));
		appendStringInfoChar(out, '=');
		if (value.type != jbvNull && value.type != jbvBinary)
		{
			Slice content = json_value_text(&value);

			percent_encode(out, envelope_to_utf8(content), PERCENT_COMPONENT);
			if (value.type != jbvString)
				pfree(unconstify(char *, content.data));
		}
		check_form_size(out->len, MAX_FORM_BYTES);
	}
}

/* The body lives as long as its request, and the jsonb need not. */
static Body
form_body(Slice payload)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga form", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	StringInfoData out;
	Jsonb *parsed;

	check_form_size(payload.len, MAX_FORM_PAYLOAD);
	initStringInfo(&out);
	caller = MemoryContextSwitchTo(scratch);
	parsed = json_parse(payload);
	if (!JB_ROOT_IS_OBJECT(parsed))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("cannot send a payload as a form unless it is a JSON object"));
	write_form_fields(&out, makeStringInfo(), &parsed->root, true);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return whole(slice_of_buffer(&out));
}

/* Received data that is not JSON is stored as a JSON string, and leaves as it came. */
static Slice
binary_body(const Message *message)
{
	Slice type = received(message, ATTRIBUTE_RECEIVED_CONTENT_TYPE);
	Slice data = message->payload;

	if (data.data[0] == '"' && received(message, ATTRIBUTE_RECEIVED_ENCODING).data)
		return slice_decode_base64(json_unquote(data));
	if (type.data && !json_is_media_type(type))
		data = slice_is(data, "null") ? slice_of_cstring("") : json_unquote(data);
	return envelope_to_utf8(data);
}

Body
format_body(Format format, const Shipment *shipment)
{
	if (format == FORMAT_BINARY)
		return whole(binary_body(shipment->messages[0]));
	if (format == FORMAT_FORM)
		return form_body(shipment->messages[0]->payload);
	return events_body(shipment, format == FORMAT_BATCH);
}

void
format_add_header(struct curl_slist **headers, const char *name, Slice value)
{
	struct curl_slist *header = palloc(sizeof(*header) + strlen(name) + value.len + sizeof(": "));
	char *end;

	*header = (struct curl_slist){(char *) (header + 1), *headers};
	*headers = header;

	/* To libcurl, "Name:" means no such header, and "Name;" an empty one. */
	value = slice_trim(value);
	end = stpcpy(stpcpy(header->data, name), value.len > 0 ? ": " : ";");
	memcpy(end, value.data, value.len);
	end[value.len] = '\0';
}

typedef struct AttributeHeaders
{
	struct curl_slist **headers;
	StringInfoData buffer;
} AttributeHeaders;

/* The buffer holds the header's name, a terminator, and its value. */
static void
add_attribute(void *arg, Slice name, Slice value)
{
	AttributeHeaders *out = arg;
	StringInfo buffer = &out->buffer;
	int start;

	resetStringInfo(buffer);
	appendStringInfoString(buffer, "ce-");
	slice_append(buffer, name);
	appendStringInfoChar(buffer, '\0');
	start = buffer->len;
	percent_encode(buffer, value, PERCENT_CLOUDEVENTS);
	format_add_header(out->headers, buffer->data,
					  (Slice){buffer->data + start, buffer->len - start});
}

/* Does the request have this attribute's content in the place that it was received in? */
static bool
is_put_back(Format format, const Message *message, Slice name)
{
	return message->origin == MESSAGE_RECEIVED &&
		   (slice_is(name, ATTRIBUTE_RECEIVED_ID) || slice_is(name, ATTRIBUTE_RECEIVED_SEQUENCE) ||
			(format == FORMAT_BINARY && (slice_is(name, ATTRIBUTE_RECEIVED_CONTENT_TYPE) ||
										 slice_is(name, ATTRIBUTE_RECEIVED_ENCODING))));
}

void
format_visit_attributes(Format format, const Message *message, AttributeVisitor visit, void *arg)
{
	Slice attributes = message->attributes;
	Slice sequence = received(message, ATTRIBUTE_RECEIVED_SEQUENCE);
	StringInfoData numbers;
	Slice name;
	Slice json;

	while (attributes_next(&attributes, &name, &json))
		if (!is_put_back(format, message, name))
			visit(arg, name, envelope_to_utf8(json_unquote(json)));
	if (message->key.data)
		visit(arg, slice_of_cstring("partitionkey"), envelope_to_utf8(message->key));

	initStringInfo(&numbers);
	envelope_write_sequence(&numbers, message->seq);
	envelope_write_time(&numbers, message->created_at);
	visit(arg, slice_of_cstring("sequence"),
		  sequence.data ? envelope_to_utf8(sequence)
						: (Slice){numbers.data, MESSAGE_SEQUENCE_DIGITS});
	visit(arg, slice_of_cstring("time"), slice_of_cstring(numbers.data + MESSAGE_SEQUENCE_DIGITS));

	visit(arg, slice_of_cstring("type"), envelope_to_utf8(message->topic));
	visit(arg, slice_of_cstring("source"), envelope_to_utf8(message->source));
	visit(arg, slice_of_cstring("id"),
		  envelope_to_utf8(attributes_event_id(message, palloc(ID_TEXT_LEN))));
	visit(arg, slice_of_cstring("specversion"), slice_of_cstring("1.0"));
}

void
format_add_attributes(struct curl_slist **headers, Format format, const Message *message)
{
	AttributeHeaders out = {.headers = headers};

	initStringInfo(&out.buffer);
	format_visit_attributes(format, message, add_attribute, &out);
}

/*
 * A batch that failed may come again with other members.  Under its first
 * message's id, a receiver that had taken it after all would drop those.
 */
void
format_identify(const Shipment *shipment, char *out)
{
	const Message *first = shipment->messages[0];
	pg_uuid_t id = first->id;

	/* A saga that asks again must not have the work done again. */
	if (first->origin == MESSAGE_ADDRESSED)
	{
		Slice quoted = attributes_find(first->attributes, slice_of_cstring("sagarepeats"));

		if (quoted.len == ID_TEXT_LEN + 2)
			id = id_parse(quoted.data + 1);
	}
	if (shipment->count > 1)
	{
		uint8 digest[PG_SHA256_DIGEST_LENGTH];
		StringInfoData members;

		initStringInfo(&members);
		for (int i = 0; i < shipment->count; i++)
			appendBinaryStringInfo(&members, (const char *) shipment->messages[i]->id.data,
								   UUID_LEN);
		signature_hmac(slice_of_cstring("batch"), slice_of_buffer(&members), NULL, 0, digest);

		/* Version 8 of RFC 9562, which no message has. */
		memcpy(id.data, digest, UUID_LEN);
		id.data[6] = (id.data[6] & 0x0f) | 0x80;
		id.data[8] = (id.data[8] & 0x3f) | 0x80;
	}
	id_format(&id, out);
}
