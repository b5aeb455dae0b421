/*
 * value.h
 *		Writing a value of any type as JSON, whatever the session's settings.
 */
#ifndef OUTBOX_SAGA_VALUE_H
#define OUTBOX_SAGA_VALUE_H

#include "access/tupdesc.h"

#include "common/slice.h"

/* How to write one type.  It lives in the memory context in which it was made. */
typedef struct ValueType ValueType;

extern ValueType *value_type(Oid type, bool big_numbers_as_text);

/* Append the value to a payload, at a place that is nested "depth" levels deep. */
extern void value_write(StringInfo out, ValueType *type, Datum value, int depth);

/* The same text, but a string has neither quotes nor escapes. */
extern Slice value_text(ValueType *type, Datum value);

/* Bracket code whose output depends on settings.  An error needs no cleanup. */
extern int value_fix_settings(void);
extern void value_restore_settings(int level);

#endif
