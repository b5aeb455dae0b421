/*
 * json.h
 *		Writing compact JSON text, which never holds a raw tab or line break.
 */
#ifndef OUTBOX_SAGA_JSON_H
#define OUTBOX_SAGA_JSON_H

#include "utils/jsonb.h"

#include "common/slice.h"

/* Within these limits, any reader can turn the text into jsonb. */
#define JSON_MAX_BYTES (128 * 1024 * 1024)
#define JSON_MAX_DEPTH 1000

extern void json_write_string(StringInfo out, Slice string);

/* Raises once "out" or the nesting, which starts at "depth", passes a limit. */
extern void json_write_jsonb(StringInfo out, JsonbContainer *container, int depth);
extern void json_check_limits(int64 bytes, int depth);

extern Jsonb *json_parse(Slice json);

/* A member of an object, or NULL if it is absent or JSON's null. */
extern JsonbValue *json_member(JsonbContainer *object, const char *name);

/* A scalar member as text, or NULL if it is absent or JSON's null. */
extern char *json_member_text(JsonbContainer *object, const char *name);

/* A string's content; the JSON text of anything else. */
extern Slice json_value_text(JsonbValue *value);

/* The same, from valid JSON text. */
extern Slice json_unquote(Slice json);

/* Is it one such as application/json or application/problem+json; charset=utf-8? */
extern bool json_is_media_type(Slice content_type);

#endif
