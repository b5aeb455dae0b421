/*
 * id.h
 *		Identifiers of messages and sagas.
 */
#ifndef OUTBOX_SAGA_ID_H
#define OUTBOX_SAGA_ID_H

#include "datatype/timestamp.h"
#include "utils/uuid.h"

#include "common/slice.h"

#define ID_TEXT_LEN 36

/* A UUID of version 7 (RFC 9562) for this instant. */
extern pg_uuid_t id_generate(TimestampTz now);

/* When an id of version 7 was drawn, to the millisecond below. */
extern TimestampTz id_time(const pg_uuid_t *id);

/* Between an id and its ID_TEXT_LEN characters, which have no terminator. */
extern void id_format(const pg_uuid_t *id, char *out);
extern pg_uuid_t id_parse(const char *formatted);

/* Whether id_parse() can read this text, which may be in either letter case. */
extern bool id_is_formatted(Slice text);

extern Datum id_to_datum(pg_uuid_t id);

static inline bool
id_equals(const pg_uuid_t *a, const pg_uuid_t *b)
{
	return memcmp(a->data, b->data, UUID_LEN) == 0;
}

#endif
