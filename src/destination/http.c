/*
 * http.c
 *		The HTTP destination.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/backoff.h"
#include "destination/destination.h"
#include "destination/envelope.h"
#include "destination/transfer.h"

#define MAX_CONCURRENCY 1000

/* More of an answer than this is not worth keeping the connection for. */
#define MAX_BODY_BYTES (64 * 1024)
#define EXCERPT_BYTES 200

typedef struct Http
{
	Destination base;
	MemoryContext context;
	char *url;
	long timeout_ms;
	struct Request *spare;
} Http;

typedef struct Request
{
	Transfer transfer;
	Http *http;
	struct Request *next_spare;
	Shipment *shipment;
	StringInfoData body;

	char idempotency_key[sizeof("Idempotency-Key: ") + ID_TEXT_LEN];
	struct curl_slist headers[4];

	size_t received;
	char excerpt[EXCERPT_BYTES + 1];
} Request;

static void
check_url(const char *url)
{
	CURLU *parsed = curl_url();
	char *scheme = NULL;
	bool valid = curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
				 curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
				 (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0);

	curl_free(scheme);
	curl_url_cleanup(parsed);
	if (!valid)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid URL \"%s\"", url),
				errhint("Write it like \"https://example.com/events\"."));
}

static Destination *
http_open(JsonbContainer *options)
{
	Http *http = palloc0(sizeof(Http));

	http->context = CurrentMemoryContext;
	http->base.concurrency = (int) destination_number(options, "concurrency", 1, MAX_CONCURRENCY);
	http->base.batch_size =
		(int) destination_number(options, "batch_size", 1, DESTINATION_MAX_BATCH);
	http->timeout_ms = (long) (1000 * destination_number(options, "timeout", 0.001, SECS_PER_DAY));
	http->url = destination_text(options, "url");
	check_url(http->url);
	return &http->base;
}

static size_t
receive_body(char *data, size_t size, size_t len, void *arg)
{
	Request *request = arg;

	for (size_t i = 0; i < len && request->received + i < EXCERPT_BYTES; i++)
		request->excerpt[request->received + i] = data[i] >= ' ' && data[i] <= '~' ? data[i] : '?';
	request->received += len;
	return request->received > MAX_BODY_BYTES ? 0 : len;
}

static Answer
judge(Request *request, CURLcode result)
{
	long status = 0;
	long sent = 0;

	curl_easy_getinfo(request->transfer.easy, CURLINFO_RESPONSE_CODE, &status);
	if (status >= 200 && status < 300)
		return (Answer){OUTCOME_DELIVERED};

	if (status < 200)
	{
		curl_easy_getinfo(request->transfer.easy, CURLINFO_REQUEST_SIZE, &sent);
		return (Answer){
			.outcome = sent == 0 || result == CURLE_COULDNT_CONNECT ? OUTCOME_UNAVAILABLE
																	: OUTCOME_DOUBTFUL,
			.error = curl_easy_strerror(result),
		};
	}
	request->excerpt[Min(request->received, EXCERPT_BYTES)] = '\0';
	return (Answer){
		.outcome = status == 410									   ? OUTCOME_GONE
				   : status == 429 || (status >= 502 && status <= 504) ? OUTCOME_DOUBTFUL
																	   : OUTCOME_FAILED,
		.error = psprintf("status %ld: %s", status, request->excerpt),
	};
}

static void
release(Request *request)
{
	pfree(request->body.data);
	request->next_spare = request->http->spare;
	request->http->spare = request;
}

static void
request_done(Transfer *transfer, CURLcode result)
{
	Request *request = (Request *) transfer;
	Answer answer = judge(request, result);

	release(request);
	request->shipment->finish(request->shipment, &answer);
}

static Request *
create_request(Http *http)
{
	Request *request = MemoryContextAllocZero(http->context, sizeof(Request));
	struct curl_slist *headers = request->headers;
	CURL *easy;

	request->http = http;
	request->transfer.done = request_done;
	transfer_create(&request->transfer);
	easy = request->transfer.easy;

	strcpy(request->idempotency_key, "Idempotency-Key: ");
	headers[0] = (struct curl_slist){request->idempotency_key, &headers[1]};
	headers[1] = (struct curl_slist){http->base.batch_size > 1
										 ? "Content-Type: application/cloudevents-batch+json"
										 : "Content-Type: application/cloudevents+json",
									 &headers[2]};
	headers[2] = (struct curl_slist){"User-Agent: outbox_saga/" OUTBOX_SAGA_VERSION, &headers[3]};
	headers[3] = (struct curl_slist){"Expect:", NULL};

	curl_easy_setopt(easy, CURLOPT_URL, http->url);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, http->timeout_ms);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, request);
	return request;
}

static void
http_send(Destination *destination, Shipment *shipment)
{
	Http *http = (Http *) destination;
	Request *request = http->spare;
	MemoryContext caller;
	StringInfoData events;
	Slice body;

	initStringInfo(&events);
	if (destination->batch_size > 1)
		envelope_write_batch(&events, shipment->messages, shipment->count);
	else
		envelope_write(&events, shipment->messages[0]);
	body = envelope_to_utf8(slice_of_buffer(&events));

	if (request)
		http->spare = request->next_spare;
	else
		request = create_request(http);
	request->shipment = shipment;
	request->received = 0;
	shipment->transfer = request;
	id_format(&shipment->messages[0]->id, request->idempotency_key + strlen("Idempotency-Key: "));

	caller = MemoryContextSwitchTo(http->context);
	initStringInfo(&request->body);
	slice_append(&request->body, body);
	MemoryContextSwitchTo(caller);

	curl_easy_setopt(request->transfer.easy, CURLOPT_POSTFIELDSIZE, (long) request->body.len);
	curl_easy_setopt(request->transfer.easy, CURLOPT_POSTFIELDS, request->body.data);
	transfer_start(&request->transfer);
}

static void
http_cancel(Destination *destination, Shipment *shipment)
{
	transfer_cancel(shipment->transfer);
	release(shipment->transfer);
}

static void
http_close(Destination *destination)
{
	for (Request *request = ((Http *) destination)->spare; request; request = request->next_spare)
		transfer_destroy(&request->transfer);
}

const DestinationKind http_destination = {
	.name = "http",
	.uses_sockets = true,
	.open = http_open,
	.send = http_send,
	.cancel = http_cancel,
	.close = http_close,
	.pump = transfer_pump,
};
