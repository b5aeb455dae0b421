/*
 * attributes.h
 *		A message's CloudEvents extension attributes.
 */
#ifndef OUTBOX_SAGA_ATTRIBUTES_H
#define OUTBOX_SAGA_ATTRIBUTES_H

#include "utils/jsonb.h"

#include "common/slice.h"

/* What the running handler or step passes on to the messages that it publishes. */
typedef struct Lineage Lineage;

extern void attributes_init(void);

/*
 * Check the attributes that a user gave (or NULL), and return them in their
 * stored form.  With "in_context", add the trace, correlation and causation
 * that the session's settings or the lineage supply.
 */
extern Slice attributes_make(Jsonb *given, bool in_context);

/* An attribute's value as JSON text, from the stored form; no data if it is absent. */
extern Slice attributes_find(Slice attributes, Slice name);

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
