/*
 * http.c
 *		The HTTP destination.
 *
 * Its options become an endpoint (endpoint.c), and each shipment a request
 * (request.c).  This file keeps the endpoint in step with the secrets' files.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/error.h"
#include "common/json.h"
#include "destination/request.h"

#define MAX_CONCURRENCY 1000
#define MIN_RATE_LIMIT 0.0001
#define MAX_RATE_LIMIT 1000000

/* The files are read again by the first shipment after so long. */
#define SECRETS_LIFETIME SECONDS(1)

typedef struct Http
{
	Destination base;
	MemoryContext context;
	JsonbContainer *options;
	bool has_secrets;
	TimestampTz secrets_read_at;
	Target *target; /* NULL until the secrets have been read */
} Http;

static void
build_target(Http *http, bool dry_run)
{
	/* Under the caller's context at first, which disposes of it after an error. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox_saga endpoint", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Endpoint *endpoint = endpoint_create(http->options, http->base.batch_size, dry_run);

	MemoryContextSwitchTo(caller);
	http->has_secrets = endpoint->secrets.used;
	if (dry_run && http->has_secrets)
	{
		MemoryContextDelete(context);
		return;
	}
	MemoryContextSetParent(context, http->context);
	if (http->target)
		request_release_target(http->target);
	http->target = request_make_target(endpoint, context);
}

/* No file is read yet: it may come after the migration that names it. */
static Destination *
http_open(JsonbContainer *options)
{
	Http *http = palloc0(sizeof(Http));

	http->context = CurrentMemoryContext;
	http->options = options;
	http->base.concurrency = (int) destination_number(options, "concurrency", 1, MAX_CONCURRENCY);
	http->base.batch_size =
		(int) destination_number(options, "batch_size", 1, DESTINATION_MAX_BATCH);
	if (json_member(options, "rate_limit"))
		http->base.rate_limit =
			destination_number(options, "rate_limit", MIN_RATE_LIMIT, MAX_RATE_LIMIT);
	build_target(http, true);
	return &http->base;
}

/* Returns what is wrong with the files, or NULL. */
static const char *
refresh_secrets(Http *http)
{
	MemoryContext caller = CurrentMemoryContext;
	TimestampTz now = GetCurrentTimestamp();
	const char *volatile error = NULL;

	if (now >= http->secrets_read_at && now < http->secrets_read_at + SECRETS_LIFETIME)
		return NULL;

	PG_TRY();
	{
		if (http->target == NULL || secrets_have_changed(&http->target->endpoint->secrets))
			build_target(http, false);
		http->secrets_read_at = now;
	}
	PG_CATCH();
	{
		error = error_catch(caller)->message;
	}
	PG_END_TRY();
	return error;
}

static void
http_send(Destination *destination, Shipment *shipment)
{
	Http *http = (Http *) destination;
	const char *error = http->has_secrets ? refresh_secrets(http) : NULL;

	if (error)
		shipment->finish(shipment, &(Answer){.outcome = OUTCOME_UNAVAILABLE, .error = error});
	else
		request_send(http->target, shipment);
}

static void
http_cancel(Destination *destination, Shipment *shipment)
{
	request_cancel(shipment);
}

const DestinationKind http_destination = {
	.name = "http",
	.uses_sockets = true,
	.open = http_open,
	.send = http_send,
	.cancel = http_cancel,
	.pump = transfer_pump,
};
