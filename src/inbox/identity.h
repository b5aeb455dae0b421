/*
 * identity.h
 *		What makes two events the same one.
 */
#ifndef OUTBOX_SAGA_IDENTITY_H
#define OUTBOX_SAGA_IDENTITY_H

#include "common/id.h"
#include "common/slice.h"

/* An id is unique only within its scope: the event's source, or the consumer. */
typedef struct Identity
{
	pg_uuid_t id;
	pg_uuid_t scope;
} Identity;

extern pg_uuid_t identity_of_source(Slice source);
extern pg_uuid_t identity_of_consumer(Slice consumer);

/* A UUID stands for itself.  Any other id gets one, the same in every database. */
extern Identity identity_make(pg_uuid_t scope, Slice id);

#endif
