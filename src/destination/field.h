/*
 * field.h
 *		Picking one value out of JSON text that is known to be valid.
 */
#ifndef OUTBOX_SAGA_FIELD_H
#define OUTBOX_SAGA_FIELD_H

#include "common/slice.h"

/* The JSON text at a path like "lines.0.sku", or no data if it is absent or null. */
extern Slice field_find(Slice json, const char *path);

#endif
