/*
 * request.c
 *		One shipment on its way to an HTTP endpoint.
 *
 * Requests and their libcurl handles are reused.  All destinations draw on one
 * stock, so its size follows the sockets in use and not the subscriptions.
 */
#include "postgres.h"

#include <time.h>

#include "utils/memutils.h"

#include "destination/request.h"
#include "destination/response.h"

typedef struct Request
{
	Transfer transfer;
	Response response;
	struct Request *next_spare;
	uint64 configured_for; /* the serial of the target whose options the handle has */

	/* The rest is for one shipment. */
	MemoryContext context;
	Target *target;
	Shipment *shipment;
	Body body;
	curl_off_t body_offset;
	StringInfoData filled_in; /* the URL and header values that templates gave */
} Request;

static Request *spares;

Target *
request_make_target(const Endpoint *endpoint, MemoryContext context)
{
	static uint64 serial;
	Target *target = MemoryContextAlloc(context, sizeof(Target));

	*target = (Target){endpoint, context, 1, ++serial};
	return target;
}

void
request_release_target(Target *target)
{
	if (--target->references == 0)
		MemoryContextDelete(target->context);
}

static void
release(Request *request)
{
	response_end(&request->response);
	MemoryContextReset(request->context);
	request_release_target(request->target);
	request->next_spare = spares;
	spares = request;
}

static void
request_done(Transfer *transfer, CURLcode result)
{
	Request *request = (Request *) transfer;
	Answer answer = response_judge(&request->response, result);

	if (answer.outcome != OUTCOME_DELIVERED)
	{
		StringInfoData sensitive;

		initStringInfo(&sensitive);
		slice_append(&sensitive, slice_of_buffer(&request->target->endpoint->sensitive));
		endpoint_note_sensitive(&sensitive, slice_of_buffer(&request->filled_in));
		answer.error = response_explain(&request->response, result, slice_of_buffer(&sensitive));
	}
	request->shipment->finish(request->shipment, &answer);
	release(request);
}

static size_t
read_body(char *buffer, size_t size, size_t room, void *arg)
{
	Request *request = arg;
	curl_off_t skip = request->body_offset;
	size_t filled = 0;

	for (int i = 0; i < request->body.count; i++)
	{
		Slice piece = request->body.pieces[i];

		if (skip < piece.len)
		{
			size_t len = Min(room - filled, (size_t) (piece.len - skip));

			memcpy(buffer + filled, piece.data + skip, len);
			filled += len;
		}
		skip = Max(skip - piece.len, 0);
	}
	request->body_offset += (curl_off_t) filled;
	return filled;
}

/* libcurl starts over when a connection that it kept turns out to be closed. */
static int
seek_body(void *arg, curl_off_t offset, int origin)
{
	((Request *) arg)->body_offset = offset;
	return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
}

static Request *
create_request(void)
{
	Request *request = MemoryContextAllocZero(TopMemoryContext, sizeof(Request));

	request->context =
		AllocSetContextCreate(TopMemoryContext, "outbox_saga request", ALLOCSET_DEFAULT_SIZES);
	request->transfer.done = request_done;
	transfer_create(&request->transfer);
	response_attach(&request->response, &request->transfer);
	curl_easy_setopt(request->transfer.easy, CURLOPT_READFUNCTION, read_body);
	curl_easy_setopt(request->transfer.easy, CURLOPT_READDATA, request);
	curl_easy_setopt(request->transfer.easy, CURLOPT_SEEKFUNCTION, seek_body);
	curl_easy_setopt(request->transfer.easy, CURLOPT_SEEKDATA, request);
	return request;
}

static void
configure(Request *request)
{
	const Endpoint *endpoint = request->target->endpoint;

	request->configured_for = 0;
	transfer_set_url(&request->transfer, endpoint->url->head);
	request->transfer.timeout_ms = endpoint->timeout_ms;
	transfer_set_tls(&request->transfer, &endpoint->tls);
	request->configured_for = request->target->serial;
}

static void
fill_in_templates(Request *request, struct curl_slist **headers)
{
	const Endpoint *endpoint = request->target->endpoint;
	const Message *message = request->shipment->messages[0];
	StringInfo out = &request->filled_in;
	ListCell *cell;

	initStringInfo(out);
	if (endpoint->url->placeholders)
	{
		template_render(out, endpoint->url, message);
		transfer_set_url(&request->transfer, out->data);

		/* The endpoint knows what in the head is sensitive; a host as a rule is not. */
		memset(out->data, ' ', strlen(endpoint->url->head));
	}
	foreach (cell, endpoint->header_templates)
	{
		const HeaderTemplate *header = lfirst(cell);
		int start;

		appendStringInfoChar(out, '\n');
		start = out->len;
		template_render(out, header->value, message);
		format_add_header(headers, header->name, (Slice){out->data + start, out->len - start});
	}
}

static void
sign(Request *request, Slice id, struct curl_slist **headers)
{
	char digits[MAXINT8LEN + 1];
	Slice timestamp = {digits, pg_lltoa(time(NULL), digits)};
	StringInfoData signatures;

	initStringInfo(&signatures);
	signature_write(&signatures, &request->target->endpoint->keys, id, timestamp,
					request->body.pieces, request->body.count);
	format_add_header(headers, "webhook-signature", slice_of_buffer(&signatures));
	format_add_header(headers, "webhook-timestamp", timestamp);
	format_add_header(headers, "webhook-id", id);
}

static void
set_body(Request *request)
{
	const Body *body = &request->body;
	curl_off_t size = 0;

	for (int i = 0; i < body->count; i++)
		size += body->pieces[i].len;
	request->body_offset = 0;
	curl_easy_setopt(request->transfer.easy, CURLOPT_POSTFIELDSIZE_LARGE, size);

	/* With no fields, libcurl calls read_body(). */
	curl_easy_setopt(request->transfer.easy, CURLOPT_POSTFIELDS,
					 body->count == 1 ? body->pieces[0].data : NULL);
}

/* A request's own headers are put in front of the endpoint's list, which all share. */
static void
compose(Request *request)
{
	const Endpoint *endpoint = request->target->endpoint;
	const Message *first = request->shipment->messages[0];
	struct curl_slist *headers = endpoint->headers;
	char id[ID_TEXT_LEN];

	if (request->configured_for != request->target->serial)
		configure(request);

	request->filled_in = (StringInfoData){0};
	if (endpoint->url->placeholders || endpoint->header_templates)
		fill_in_templates(request, &headers);
	if (format_has_headers(endpoint->format))
		format_add_attributes(&headers, endpoint->format, first);
	if (!endpoint->has_own_content_type)
		format_add_header(&headers, "Content-Type", format_content_type(endpoint->format, first));
	request->body = format_body(endpoint->format, request->shipment);

	format_identify(request->shipment, id);
	if (!endpoint->has_own_idempotency_key)
		format_add_header(&headers, "Idempotency-Key", (Slice){id, ID_TEXT_LEN});
	if (endpoint->keys.count > 0)
		sign(request, (Slice){id, ID_TEXT_LEN}, &headers);

	curl_easy_setopt(request->transfer.easy, CURLOPT_HTTPHEADER, headers);
	set_body(request);
	response_begin(&request->response, first->origin == MESSAGE_ADDRESSED);
}

void
request_send(Target *target, Shipment *shipment)
{
	MemoryContext caller = CurrentMemoryContext;
	Request *volatile request = spares ? spares : create_request();

	spares = request->next_spare;
	request->target = target;
	request->shipment = shipment;
	target->references++;

	PG_TRY();
	{
		MemoryContextSwitchTo(request->context);
		compose(request);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		release(request);
		PG_RE_THROW();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	shipment->transfer = request;
	transfer_start(&request->transfer);
}

void
request_cancel(Shipment *shipment)
{
	transfer_cancel(shipment->transfer);
	release(shipment->transfer);
}
