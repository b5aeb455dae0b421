/*
 * attributes.h
 *		A message's CloudEvents extension attributes.
 */
#ifndef OUTBOX_SAGA_ATTRIBUTES_H
#define OUTBOX_SAGA_ATTRIBUTES_H

#include "utils/jsonb.h"

#include "log/message.h"

/*
 * What a received event had in place of our envelope's own members.  The inbox
 * lets no sender set these, and the envelope puts them back.
 */
#define ATTRIBUTE_RECEIVED_ID "receivedid"
#define ATTRIBUTE_RECEIVED_SEQUENCE "receivedsequence"
#define ATTRIBUTE_RECEIVED_CONTENT_TYPE "receivedcontenttype"
#define ATTRIBUTE_RECEIVED_ENCODING "receivedencoding"

/* What the running handler or step passes on to the messages that it publishes. */
typedef struct Lineage Lineage;

extern void attributes_init(void);

/*
 * Check the attributes that a user gave (or NULL), and return them in their
 * stored form.  With "in_context", add the trace, correlation and causation
 * that the session's settings or the lineage supply.
 */
extern Slice attributes_make(Jsonb *given, bool in_context);

/* Add one, whose name is valid and new, to a stored form that lacks its closing brace. */
extern void attributes_write(StringInfo out, Slice name, JsonbValue *value);

/* An attribute's value as JSON text, from the stored form; no data if it is absent. */
extern Slice attributes_find(Slice attributes, Slice name);

/* The same as plain text. */
extern Slice attributes_text(Slice attributes, const char *name);

/* The id by which other services know a message.  It may be put in "space". */
extern Slice attributes_event_id(const Message *message, char space[ID_TEXT_LEN]);

/* Take the first attribute off a stored object, or return false.  The value is JSON text. */
extern bool attributes_next(Slice *attributes, Slice *name, Slice *value);

/*
 * From now until the transaction ends, messages are caused by "cause" (an id)
 * and continue the trace and correlation in its stored "attributes".  Returns
 * the lineage that was in force, for a caller that outlives the job.
 */
extern Lineage *attributes_inherit(Slice attributes, Slice cause);
extern void attributes_restore(Lineage *previous);

#endif
