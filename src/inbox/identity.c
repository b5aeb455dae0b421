/*
 * identity.c
 *		What makes two events the same one.
 *
 * Names become UUIDs of version 5 (RFC 9562).  These are stored, so the recipe
 * can never change.
 */
#include "postgres.h"

#include "common/cryptohash.h"
#include "common/sha1.h"

#include "inbox/identity.h"

#define URL_NAMESPACE "6ba7b811-9dad-11d1-80b4-00c04fd430c8"
#define CONSUMER_NAMESPACE "0c1f6a0e-5b7d-4c53-9a44-7e2d81b3f6c9"

static pg_uuid_t
derive(pg_uuid_t space, Slice name)
{
	Slice bytes = slice_as_utf8(name);
	pg_cryptohash_ctx *hash = pg_cryptohash_create(PG_SHA1);
	uint8 digest[SHA1_DIGEST_LENGTH];
	pg_uuid_t id;

	if (pg_cryptohash_init(hash) < 0 || pg_cryptohash_update(hash, space.data, UUID_LEN) < 0 ||
		pg_cryptohash_update(hash, (const uint8 *) bytes.data, bytes.len) < 0 ||
		pg_cryptohash_final(hash, digest, sizeof(digest)) < 0)
		elog(ERROR, "could not compute SHA-1: %s", pg_cryptohash_error(hash));
	pg_cryptohash_free(hash);

	memcpy(id.data, digest, UUID_LEN);
	id.data[6] = (id.data[6] & 0x0f) | 0x50;
	id.data[8] = (id.data[8] & 0x3f) | 0x80;
	return id;
}

pg_uuid_t
identity_of_source(Slice source)
{
	return derive(id_parse(URL_NAMESPACE), source);
}

pg_uuid_t
identity_of_consumer(Slice consumer)
{
	return derive(id_parse(CONSUMER_NAMESPACE), consumer);
}

Identity
identity_make(pg_uuid_t scope, Slice id)
{
	return (Identity){id_is_formatted(id) ? id_parse(id.data) : derive(scope, id), scope};
}
