/*
 * publish.h
 *		Making a new message.
 */
#ifndef OUTBOX_SAGA_PUBLISH_H
#define OUTBOX_SAGA_PUBLISH_H

#include "utils/jsonb.h"

#include "log/message.h"

/*
 * A message with a new id, the current time, this database as its source, and
 * the given attributes (or NULL) beside those of the context.  The topic is not
 * checked.  Change what need be, and pass it to buffer_append().
 */
extern Message publish_compose(Slice topic, Slice key, Slice payload, Jsonb *attributes);

/* The source of what this session publishes. */
extern Slice publish_source(void);

/* A payload's stored form, in the current memory context.  Raises past the limits. */
extern Slice publish_payload(Jsonb *payload);

#endif
