/*
 * token.h
 *		What a participant shows to answer a command.
 */
#ifndef OUTBOX_SAGA_TOKEN_H
#define OUTBOX_SAGA_TOKEN_H

#include "common/id.h"
#include "common/slice.h"

/* The first two fields find the command's row in the history, which has the secret. */
typedef struct Token
{
	pg_uuid_t instance;
	int64 command;
	pg_uuid_t secret;
} Token;

extern Token token_generate(const pg_uuid_t *instance, int64 command);
extern char *token_format(const Token *token);

/* False if the text does not have the form of a token. */
extern bool token_parse(Slice given, Token *token);

/* Takes the same time wherever they differ. */
extern bool token_has_secret(const Token *token, const pg_uuid_t *secret);

#endif
