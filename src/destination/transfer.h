/*
 * transfer.h
 *		Running libcurl's transfers in the relay's event loop.
 */
#ifndef OUTBOX_SAGA_TRANSFER_H
#define OUTBOX_SAGA_TRANSFER_H

#include <curl/curl.h>

#include "datatype/timestamp.h"
#include "lib/ilist.h"

#include "common/slice.h"

/* How far a transfer has come.  Only in the last can the receiver have seen the request. */
typedef enum TransferPhase
{
	TRANSFER_WAITING, /* for a connection that another transfer is making or using */
	TRANSFER_RESOLVING,
	TRANSFER_DENIED, /* every address so far is in a denied network */
	TRANSFER_NO_SOCKET,
	TRANSFER_CONNECTING,
	TRANSFER_HANDSHAKE,
	TRANSFER_SENDING,
} TransferPhase;

/* The slices are PEM text, or have no data. */
typedef struct TransferTls
{
	bool is_used;
	bool verify;
	Slice ca_cert;
	Slice client_cert;
	Slice client_key;
} TransferTls;

/* Reused from one request to the next.  Its user's own struct starts with this. */
typedef struct Transfer
{
	CURL *easy; /* cancelling may replace it with a copy */
	CURLU *url;
	long timeout_ms;
	bool uses_tls;
	TransferPhase phase;
	char error[CURL_ERROR_SIZE]; /* libcurl's details, which may name the host */

	TimestampTz end_at; /* 0 unless it is to end soon */
	dlist_node node;

	/* Called once the transfer has ended and left the loop, never from inside libcurl. */
	void (*done)(struct Transfer *transfer, CURLcode result);
} Transfer;

/* Give the transfer a handle that is safe to use in a PostgreSQL process. */
extern void transfer_create(Transfer *transfer);

extern void transfer_set_url(Transfer *transfer, const char *url);

/* The text is not copied, and must stay in place while the transfer runs with it. */
extern void transfer_set_tls(Transfer *transfer, const TransferTls *tls);

extern void transfer_start(Transfer *transfer);
extern void transfer_cancel(Transfer *transfer);

/* What matters has come: wait only a moment for the rest.  For use in a callback. */
extern void transfer_end_soon(Transfer *transfer);

/* AcquireExternalFD() for a socket that is not libcurl's, whose idle connections make room. */
extern bool transfer_borrow_descriptor(void);
extern void transfer_return_descriptor(void);

/* Run what is due, and return when the next thing is. */
extern TimestampTz transfer_pump(TimestampTz now);

#endif
