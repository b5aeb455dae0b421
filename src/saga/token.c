/*
 * token.c
 *		What a participant shows to answer a command.
 */
#include "postgres.h"

#include "port/pg_bswap.h"

#include "saga/token.h"

#define TOKEN_DIGITS (2 * (int) sizeof(Token))

StaticAssertDecl(sizeof(Token) == sizeof(pg_uuid_t[2]) + sizeof(int64), "Token has padding");

Token
token_generate(const pg_uuid_t *instance, int64 command)
{
	Token token = {.instance = *instance, .command = command};

	if (!pg_strong_random(&token.secret, UUID_LEN))
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values"));
	return token;
}

char *
token_format(const Token *token)
{
	Token portable = {token->instance, (int64) pg_hton64(token->command), token->secret};
	char *digits = palloc0(TOKEN_DIGITS + 1);

	hex_encode((const char *) &portable, sizeof(Token), digits);
	return digits;
}

bool
token_parse(Slice given, Token *token)
{
	given = slice_trim(given);
	if (given.len != TOKEN_DIGITS)
		return false;
	for (int i = 0; i < given.len; i++)
		if (!isxdigit((unsigned char) given.data[i]))
			return false;
	hex_decode(given.data, given.len, (char *) token);
	token->command = (int64) pg_ntoh64(token->command);
	return true;
}

bool
token_has_secret(const Token *token, const pg_uuid_t *secret)
{
	int difference = 0;

	for (int i = 0; i < UUID_LEN; i++)
		difference |= token->secret.data[i] ^ secret->data[i];
	return difference == 0;
}
