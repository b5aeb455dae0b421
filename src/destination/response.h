/*
 * response.h
 *		Taking in an HTTP response, and judging what it means for delivery.
 */
#ifndef OUTBOX_SAGA_RESPONSE_H
#define OUTBOX_SAGA_RESPONSE_H

#include "destination/destination.h"
#include "destination/transfer.h"

#define RESPONSE_EXCERPT_BYTES 256

typedef struct Response
{
	Transfer *transfer;
	int status; /* 0 until a final one has come */
	int64 retry_after;
	size_t received;
	char excerpt[RESPONSE_EXCERPT_BYTES];

	bool wants_body;
	char *body; /* from malloc() */
	size_t body_size;
} Response;

/* Have all of a transfer's responses come here. */
extern void response_attach(Response *response, Transfer *transfer);

/* Around each request.  An answer's body lives until the end. */
extern void response_begin(Response *response, bool wants_body);
extern void response_end(Response *response);

/* All of the answer but its error. */
extern Answer response_judge(const Response *response, CURLcode result);

/* Why it was not a delivery, without anything that is in "sensitive". */
extern char *response_explain(const Response *response, CURLcode result, Slice sensitive);

#endif
