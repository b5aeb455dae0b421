/*
 * signature.c
 *		Standard Webhooks signatures.
 */
#include "postgres.h"

#include "common/base64.h"
#include "common/hmac.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "common/signature.h"

#define PREFIX "whsec_"
#define SEPARATORS ", \t\r\n"

#define errhint_secret()                                                                           \
	errhint("A secret is \"" PREFIX "\" and a key in base64, such as \"openssl rand -base64 32\" " \
			"prints. During a rotation, give two with a space between them.")

static Slice
decode_key(const char *secret, int len)
{
	int skip = strncmp(secret, PREFIX, strlen(PREFIX)) == 0 ? strlen(PREFIX) : 0;

	/* Some providers leave the padding off. */
	char *padded = psprintf("%.*s%.*s", len - skip, secret + skip, (skip - len) & 3, "===");
	int size = pg_b64_dec_len((int) strlen(padded));
	void *key = palloc(size);

	size = pg_b64_decode(padded, (int) strlen(padded), key, size);
	if (size <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("signing secret is not a key in base64"), errhint_secret());
	return (Slice){key, size};
}

SignatureKeys
signature_parse_keys(const char *secrets)
{
	SignatureKeys keys = {0};

	while (*(secrets += strspn(secrets, SEPARATORS)) != '\0')
	{
		int len = (int) strcspn(secrets, SEPARATORS);

		if (keys.count == SIGNATURE_MAX_KEYS)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("cannot use more than %d signing secrets", SIGNATURE_MAX_KEYS),
					errhint_secret());
		keys.keys[keys.count++] = decode_key(secrets, len);
		secrets += len;
	}
	if (keys.count == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("signing secret is empty"),
				errhint_secret());
	return keys;
}

/* One for the life of the process, since the relay has no transaction to own it. */
static pg_hmac_ctx *
hmac_context(void)
{
	static pg_hmac_ctx *context;

	if (context == NULL)
	{
		ResourceOwner owner = CurrentResourceOwner;
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		CurrentResourceOwner = ResourceOwnerCreate(NULL, "outbox_saga signatures");
		context = pg_hmac_create(PG_SHA256);
		CurrentResourceOwner = owner;
		MemoryContextSwitchTo(caller);
	}
	return context;
}

void
signature_hmac(Slice key, Slice prefix, const Slice *pieces, int count,
			   uint8 digest[PG_SHA256_DIGEST_LENGTH])
{
	pg_hmac_ctx *context = hmac_context();
	bool ok = pg_hmac_init(context, (const uint8 *) key.data, key.len) == 0 &&
			  pg_hmac_update(context, (const uint8 *) prefix.data, prefix.len) == 0;

	for (int i = 0; ok && i < count; i++)
		ok = pg_hmac_update(context, (const uint8 *) pieces[i].data, pieces[i].len) == 0;
	if (!ok || pg_hmac_final(context, digest, PG_SHA256_DIGEST_LENGTH) != 0)
		elog(ERROR, "could not compute HMAC: %s", pg_hmac_error(context));
}

void
signature_write_base64(StringInfo out, Slice bytes)
{
	int size = pg_b64_enc_len(bytes.len);

	enlargeStringInfo(out, size);
	out->len += pg_b64_encode((const void *) bytes.data, bytes.len, out->data + out->len, size);
	out->data[out->len] = '\0';
}

void
signature_write(StringInfo out, const SignatureKeys *keys, Slice id, Slice timestamp,
				const Slice *body, int pieces)
{
	char *prefix = psprintf("%.*s.%.*s.", id.len, id.data, timestamp.len, timestamp.data);
	uint8 digest[PG_SHA256_DIGEST_LENGTH];

	for (int i = 0; i < keys->count; i++)
	{
		signature_hmac(keys->keys[i], slice_of_cstring(prefix), body, pieces, digest);
		appendStringInfoString(out, i == 0 ? "v1," : " v1,");
		signature_write_base64(out, (Slice){(char *) digest, sizeof(digest)});
	}
	pfree(prefix);
}

static Slice
take_word(const char **at)
{
	Slice word = {*at, (int) strcspn(*at, " ")};

	*at += word.len + strspn(*at + word.len, " ");
	return word;
}

/* Whether "given" is "expected", or that and the comma with which header lines are joined. */
static bool
matches_in_constant_time(Slice given, Slice expected)
{
	volatile uint8 difference = 0;

	if (given.len != expected.len &&
		(given.len != expected.len + 1 || given.data[expected.len] != ','))
		return false;
	for (int i = 0; i < expected.len; i++)
		difference |= given.data[i] ^ expected.data[i];
	return difference == 0;
}

bool
signature_holds(Slice header, const SignatureKeys *keys, Slice id, Slice timestamp, Slice body)
{
	const char *given = slice_to_cstring(header);
	StringInfoData valid;
	bool holds = false;

	initStringInfo(&valid);
	signature_write(&valid, keys, id, timestamp, &body, 1);
	for (const char *next_valid = valid.data; *next_valid;)
	{
		Slice expected = take_word(&next_valid);

		for (const char *next_given = given; *next_given;)
			holds |= matches_in_constant_time(take_word(&next_given), expected);
	}
	return holds;
}
