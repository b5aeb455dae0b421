/*
 * transfer.h
 *		Running libcurl's transfers in the relay's event loop.
 */
#ifndef OUTBOX_SAGA_TRANSFER_H
#define OUTBOX_SAGA_TRANSFER_H

#include <curl/curl.h>

#include "datatype/timestamp.h"

/* Reused from one request to the next.  Its user's own struct starts with this. */
typedef struct Transfer
{
	CURL *easy;

	/* Called once the transfer has ended and left the loop, never from inside libcurl. */
	void (*done)(struct Transfer *transfer, CURLcode result);
} Transfer;

/* Give the transfer a handle that is safe to use in a PostgreSQL process. */
extern void transfer_create(Transfer *transfer);
extern void transfer_destroy(Transfer *transfer);

extern void transfer_start(Transfer *transfer);
extern void transfer_cancel(Transfer *transfer);

/* Run what is due, and return when libcurl's next timer is. */
extern TimestampTz transfer_pump(TimestampTz now);

#endif
