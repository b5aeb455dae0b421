/*
 * request.h
 *		One shipment on its way to an HTTP endpoint.
 */
#ifndef OUTBOX_SAGA_REQUEST_H
#define OUTBOX_SAGA_REQUEST_H

#include "destination/endpoint.h"

/* An endpoint, with what it takes to keep it for as long as requests point into it. */
typedef struct Target
{
	const Endpoint *endpoint;
	MemoryContext context; /* holds both */
	int references;
	uint64 serial; /* unlike its address, never used again */
} Target;

/* With one reference, the caller's.  The last release deletes the context. */
extern Target *request_make_target(const Endpoint *endpoint, MemoryContext context);
extern void request_release_target(Target *target);

/* Raises, having started nothing, if the messages cannot be put in a request. */
extern void request_send(Target *target, Shipment *shipment);
extern void request_cancel(Shipment *shipment);

#endif
