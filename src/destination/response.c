/*
 * response.c
 *		Taking in an HTTP response, and judging what it means for delivery.
 *
 * The status decides.  The body is read only to keep the connection and to
 * quote in an error, unless the message is addressed and so expects a reply.
 */
#include "postgres.h"

#include <time.h>

#include "common/backoff.h"
#include "destination/redact.h"
#include "destination/response.h"

/* More of a body than this is not worth keeping the connection for. */
#define MAX_DRAINED_BYTES (64 * 1024)

#define MAX_RETRY_AFTER_SECONDS SECS_PER_HOUR

#define RETRY_AFTER "Retry-After:"

/* Seconds or a date; 0 for anything else, and for the past. */
static int64
parse_retry_after(Slice value)
{
	char string[64];
	int64 seconds;

	snprintf(string, sizeof(string), "%.*s", value.len, value.data);
	if (string[strspn(string, "0123456789")] == '\0')
		seconds = strtoll(string, NULL, 10); /* which saturates */
	else
		seconds = curl_getdate(string, NULL) - time(NULL);
	return SECONDS(Max(0, Min(seconds, MAX_RETRY_AFTER_SECONDS)));
}

static size_t
receive_header(char *line, size_t size, size_t len, void *arg)
{
	Response *response = arg;
	size_t skip = strlen(RETRY_AFTER);
	long status = 0;

	if (response->status == 0)
	{
		curl_easy_getinfo(response->transfer->easy, CURLINFO_RESPONSE_CODE, &status);
		if (status >= 200)
			response->status = (int) status;
		if (status >= 200 && !response->wants_body)
			transfer_end_soon(response->transfer);
	}
	else if (response->status >= 300 && len > skip && pg_strncasecmp(line, RETRY_AFTER, skip) == 0)
		response->retry_after =
			parse_retry_after(slice_trim((Slice){line + skip, (int) (len - skip)}));
	return len;
}

static bool
keep_body(Response *response, size_t offset, const char *data, size_t len)
{
	if (offset + len > response->body_size)
	{
		size_t size = Min(2 * (offset + len), DESTINATION_MAX_REPLY_BYTES);
		char *grown = offset + len <= size ? realloc(response->body, size) : NULL;

		if (grown == NULL)
			return false;
		response->body = grown;
		response->body_size = size;
	}
	memcpy(response->body + offset, data, len);
	return true;
}

static size_t
receive_body(char *data, size_t size, size_t len, void *arg)
{
	Response *response = arg;
	size_t offset = response->received;

	if (offset < RESPONSE_EXCERPT_BYTES)
		memcpy(response->excerpt + offset, data, Min(len, RESPONSE_EXCERPT_BYTES - offset));
	response->received += len;
	if (response->wants_body && len > 0)
		return keep_body(response, offset, data, len) ? len : 0;
	return response->received <= MAX_DRAINED_BYTES || len == 0 ? len : 0;
}

void
response_attach(Response *response, Transfer *transfer)
{
	response->transfer = transfer;
	curl_easy_setopt(transfer->easy, CURLOPT_HEADERFUNCTION, receive_header);
	curl_easy_setopt(transfer->easy, CURLOPT_HEADERDATA, response);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEFUNCTION, receive_body);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEDATA, response);
}

void
response_begin(Response *response, bool wants_body)
{
	response->status = 0;
	response->retry_after = 0;
	response->received = 0;
	response->wants_body = wants_body;
}

void
response_end(Response *response)
{
	free(response->body);
	response->body = NULL;
	response->body_size = 0;
}

/* In TLS 1.3, a client learns that its certificate was refused only when it reads. */
static bool
was_refused_by_tls(const Transfer *transfer)
{
	return strstr(transfer->error, " alert ") &&
		   (strstr(transfer->error, "certificate") || strstr(transfer->error, "unknown ca"));
}

static AnswerOutcome
outcome_of(const Response *response)
{
	switch (response->status)
	{
		case 0:
			return response->transfer->phase == TRANSFER_SENDING &&
						   !was_refused_by_tls(response->transfer)
					   ? OUTCOME_DOUBTFUL
					   : OUTCOME_UNAVAILABLE;
		case 410:
			return OUTCOME_GONE;
		case 429:
		case 502:
		case 503:
		case 504:
			return response->retry_after > 0 ? OUTCOME_UNAVAILABLE : OUTCOME_DOUBTFUL;
		default:
			return response->status < 300 ? OUTCOME_DELIVERED : OUTCOME_FAILED;
	}
}

Answer
response_judge(const Response *response, CURLcode result)
{
	Answer answer = {
		.outcome = outcome_of(response),
		.retry_after = response->retry_after,
		.status = response->status,
	};

	if (response->wants_body && result == CURLE_OK)
		answer.body = (Slice){response->body ? response->body : "", (int) response->received};
	return answer;
}

/* libcurl's own details name the host and the time taken, so they are used for TLS alone. */
static void
explain_silence(StringInfo out, const Transfer *transfer, CURLcode result, Slice sensitive)
{
	TransferPhase phase = transfer->phase;
	bool timed_out = result == CURLE_OPERATION_TIMEDOUT;
	long os_errno = 0;

	curl_easy_getinfo(transfer->easy, CURLINFO_OS_ERRNO, &os_errno);

	if (phase == TRANSFER_DENIED)
		appendStringInfoString(out, "connect: the address is in outbox_saga.denied_networks");
	else if (phase == TRANSFER_NO_SOCKET)
		appendStringInfoString(out, "connect: could not open a socket");
	else if (result == CURLE_COULDNT_RESOLVE_HOST || (phase == TRANSFER_RESOLVING && timed_out))
		appendStringInfo(out, "DNS: %s", timed_out ? "timeout" : "could not resolve the host");
	else if (phase == TRANSFER_SENDING && timed_out)
		appendStringInfoString(out, "timeout: the request was not answered in time");
	else if (phase == TRANSFER_SENDING && !was_refused_by_tls(transfer))
		appendStringInfo(out, "connection lost: %s", curl_easy_strerror(result));
	else if (timed_out)
		appendStringInfo(out, "%s: timeout", phase == TRANSFER_HANDSHAKE ? "TLS" : "connect");
	else if (result == CURLE_COULDNT_CONNECT || !transfer->uses_tls)
		appendStringInfo(out, "connect: %s",
						 os_errno ? strerror((int) os_errno) : curl_easy_strerror(result));
	else
	{
		appendStringInfoString(out, "TLS: ");
		redact_write(
			out,
			slice_of_cstring(transfer->error[0] ? transfer->error : curl_easy_strerror(result)),
			false, sensitive);
	}
}

char *
response_explain(const Response *response, CURLcode result, Slice sensitive)
{
	Slice excerpt = {response->excerpt, (int) Min(response->received, RESPONSE_EXCERPT_BYTES)};
	StringInfoData out;

	initStringInfo(&out);
	if (response->status == 0)
	{
		explain_silence(&out, response->transfer, result, sensitive);
		return out.data;
	}

	appendStringInfo(&out, "status %d", response->status);
	if (response->status < 400)
		appendStringInfoString(&out, ": redirects are not followed"); /* its body is another URL */
	else if (excerpt.len > 0)
	{
		appendStringInfoString(&out, ": ");
		redact_write(&out, excerpt,
					 response->received > RESPONSE_EXCERPT_BYTES || result != CURLE_OK, sensitive);
	}
	return out.data;
}
