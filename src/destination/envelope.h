/*
 * envelope.h
 *		A message as a CloudEvent.
 */
#ifndef OUTBOX_SAGA_ENVELOPE_H
#define OUTBOX_SAGA_ENVELOPE_H

#include "log/message.h"

/* The JSON format of CloudEvents 1.0, in the database's encoding. */
extern void envelope_write(StringInfo out, const Message *message);
extern void envelope_write_batch(StringInfo out, const Message **messages, int count);

/* All of an event but its payload and the closing brace after that. */
extern void envelope_write_head(StringInfo out, const Message *message);

/* The values of the attributes "time" and "sequence", without quotes. */
extern void envelope_write_time(StringInfo out, TimestampTz time);
extern void envelope_write_sequence(StringInfo out, int64 seq);

/* Text as UTF-8, copied only if it changes.  Raises if it has no such form. */
extern Slice envelope_to_utf8(Slice string);

#endif
