/*
 * embed.h
 *		Putting a user's JSON into a payload that every reader can turn into jsonb.
 *
 * Whatever jsonb would refuse is written as a string that holds the JSON text.
 * "depth" is the nesting of the place where the value goes.
 */
#ifndef OUTBOX_SAGA_EMBED_H
#define OUTBOX_SAGA_EMBED_H

#include "utils/jsonb.h"

#include "common/slice.h"

extern void embed_json(StringInfo out, Slice json, int depth);
extern void embed_jsonb(StringInfo out, Jsonb *jsonb, int depth);

/* For text that may not be JSON at all. */
extern void embed_text(StringInfo out, Slice text, int depth);

/* Make a string of the value at "start" if it leaves "out" with too many values for jsonb. */
extern void embed_limit_values(StringInfo out, int start);

#endif
