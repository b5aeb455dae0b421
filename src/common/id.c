/*
 * id.c
 *		Identifiers of messages and sagas.
 */
#include "postgres.h"

#include <ctype.h>

#include "fmgr.h"

#include "common/id.h"

#define UNIX_TO_POSTGRES_USECS ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

/* A call to the generator costs more than a whole publish, so draw for many ids at once. */
static void
draw_random(unsigned char *out, size_t len)
{
	static unsigned char pool[2048];
	static size_t left = 0;

	if (left < len)
	{
		if (!pg_strong_random(pool, sizeof(pool)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate random values"));
		left = sizeof(pool);
	}
	left -= len;
	memcpy(out, pool + left, len);
}

pg_uuid_t
id_generate(TimestampTz now)
{
	uint64 micros = now + UNIX_TO_POSTGRES_USECS;
	uint64 fraction = micros % 1000 * 4096 / 1000;
	uint64 high = (micros / 1000) << 16 | 0x7000 | fraction;
	pg_uuid_t id;

	for (int i = 0; i < 8; i++)
		id.data[i] = (unsigned char) (high >> (56 - 8 * i));
	draw_random(id.data + 8, 8);
	id.data[8] = (id.data[8] & 0x3f) | 0x80;
	return id;
}

TimestampTz
id_time(const pg_uuid_t *id)
{
	int64 millis = 0;

	for (int i = 0; i < 6; i++)
		millis = millis << 8 | id->data[i];
	return millis * 1000 - UNIX_TO_POSTGRES_USECS;
}

/* Where each byte's two digits stand in the text. */
static const uint8 digit_offsets[UUID_LEN] = {0,  2,  4,  6,  9,  11, 14, 16,
											  19, 21, 24, 26, 28, 30, 32, 34};

void
id_format(const pg_uuid_t *id, char *out)
{
	static const char digits[] = "0123456789abcdef";

	memset(out, '-', ID_TEXT_LEN);
	for (int i = 0; i < UUID_LEN; i++)
	{
		out[digit_offsets[i]] = digits[id->data[i] >> 4];
		out[digit_offsets[i] + 1] = digits[id->data[i] & 0x0f];
	}
}

static inline int
digit_value(char digit)
{
	return (digit & 0x0f) + (digit > '9' ? 9 : 0);
}

pg_uuid_t
id_parse(const char *formatted)
{
	pg_uuid_t id;

	for (int i = 0; i < UUID_LEN; i++)
	{
		const char *pair = formatted + digit_offsets[i];

		id.data[i] = (unsigned char) (digit_value(pair[0]) << 4 | digit_value(pair[1]));
	}
	return id;
}

bool
id_is_formatted(Slice text)
{
	static const char shape[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

	if (text.len != ID_TEXT_LEN)
		return false;
	for (int i = 0; i < ID_TEXT_LEN; i++)
		if (shape[i] == '-' ? text.data[i] != '-' : !isxdigit((unsigned char) text.data[i]))
			return false;
	return true;
}

Datum
id_to_datum(pg_uuid_t id)
{
	pg_uuid_t *copy = palloc(sizeof(pg_uuid_t));

	*copy = id;
	return UUIDPGetDatum(copy);
}
