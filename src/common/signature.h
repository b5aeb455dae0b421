/*
 * signature.h
 *		Standard Webhooks signatures.
 */
#ifndef OUTBOX_SAGA_SIGNATURE_H
#define OUTBOX_SAGA_SIGNATURE_H

#include "common/sha2.h"

#include "common/slice.h"

/* Two are enough for a rotation; each costs a pass over the body. */
#define SIGNATURE_MAX_KEYS 4

typedef struct SignatureKeys
{
	int count;
	Slice keys[SIGNATURE_MAX_KEYS];
} SignatureKeys;

/* From secrets like "whsec_...", separated by white space or commas.  No error shows one. */
extern SignatureKeys signature_parse_keys(const char *secrets);

/* The value of webhook-signature, for a body that is given in pieces. */
extern void signature_write(StringInfo out, const SignatureKeys *keys, Slice id, Slice timestamp,
							const Slice *body, int pieces);

/* Does that header's value hold a signature by any of the keys?  Its timing reveals none. */
extern bool signature_holds(Slice header, const SignatureKeys *keys, Slice id, Slice timestamp,
							Slice body);

/* HMAC-SHA256 of a prefix and the pieces after it.  Needs no transaction. */
extern void signature_hmac(Slice key, Slice prefix, const Slice *pieces, int count,
						   uint8 digest[PG_SHA256_DIGEST_LENGTH]);

extern void signature_write_base64(StringInfo out, Slice bytes);

#endif
