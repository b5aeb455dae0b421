/*
 * endpoint.h
 *		The options of an HTTP destination, checked and with its secrets filled in.
 */
#ifndef OUTBOX_SAGA_ENDPOINT_H
#define OUTBOX_SAGA_ENDPOINT_H

#include "destination/format.h"
#include "common/signature.h"
#include "destination/template.h"
#include "destination/transfer.h"

typedef struct HeaderTemplate
{
	char *name;
	Template *value;
} HeaderTemplate;

/* It never changes: when a secret does, a new one is made. */
typedef struct Endpoint
{
	Secrets secrets;
	Format format;
	long timeout_ms;
	Template *url;
	SignatureKeys keys;
	TransferTls tls;

	struct curl_slist *headers; /* those that all requests have alike */
	List *header_templates;
	bool has_own_idempotency_key;
	bool has_own_content_type;

	/* All that a receiver might echo and an error must not show, placeholders aside. */
	StringInfoData sensitive;
} Endpoint;

/*
 * Raises if the options are wrong or a secret cannot be read.  A dry run reads
 * no file, so its endpoint is good for sending only if it refers to none.
 */
extern Endpoint *endpoint_create(JsonbContainer *options, int batch_size, bool dry_run);

/* Add text to a collection like "sensitive", in each form that it may come back in. */
extern void endpoint_note_sensitive(StringInfo sensitive, Slice string);

#endif
