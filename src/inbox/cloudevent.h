/*
 * cloudevent.h
 *		Reading an event in the JSON format of CloudEvents.
 */
#ifndef OUTBOX_SAGA_CLOUDEVENT_H
#define OUTBOX_SAGA_CLOUDEVENT_H

#include "utils/jsonb.h"

#include "log/message.h"

/*
 * Fill in a received message, all but its id, and return the event's own.  Both
 * may point into the event.  Raises, with the cause, if it is not a CloudEvent.
 */
extern Slice cloudevent_read(JsonbValue *event, TimestampTz now, Message *message);

#endif
