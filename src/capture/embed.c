/*
 * embed.c
 *		Putting a user's JSON into a payload that every reader can turn into jsonb.
 *
 * Trying jsonb_in() would need a subtransaction for each value, so we look for
 * its reasons to refuse while we take out the white space.
 */
#include "postgres.h"

#include <ctype.h>

#include "catalog/pg_conversion.h"
#include "catalog/pg_namespace.h"
#include "common/jsonapi.h"
#include "mb/pg_wchar.h"

#include "capture/embed.h"
#include "common/json.h"

/* What numeric takes after the point; before it, it takes more. */
#define MAX_DIGITS 16383

/* A reader prints 1e9000 in full.  This bounds the zeros of one value. */
#define MAX_ZEROS (16 * 1024 * 1024)

/*
 * jsonb holds 256 MB and spends up to 20 bytes on a value beyond its text.  So
 * this many values fit beside JSON_MAX_BYTES, and so does any short text.
 */
#define MAX_VALUES (6 * 1000 * 1000)
#define ALWAYS_FITS_BYTES (16 * 1024 * 1024)

/* A nested jsonb container takes at least a header and an entry in its parent. */
#define MIN_BYTES_PER_LEVEL (sizeof(uint32) + sizeof(JEntry))

#define ESCAPE_LEN 6 /* \uXXXX */

/* The code unit of the Unicode escape at "at", or 0 if there is none. */
static pg_wchar
escaped_unit(const char *at, const char *end)
{
	char digits[5] = {0};

	if (end - at < ESCAPE_LEN || at[0] != '\\' || at[1] != 'u')
		return 0;
	memcpy(digits, at + 2, 4);
	return (pg_wchar) strtoul(digits, NULL, 16) & 0xffff;
}

static bool
database_has_character(pg_wchar code)
{
	int encoding = GetDatabaseEncoding();
	unsigned char utf8[MAX_MULTIBYTE_CHAR_LEN + 1] = {0};
	unsigned char converted[MAX_MULTIBYTE_CHAR_LEN * MAX_CONVERSION_GROWTH + 1];
	Oid conversion;

	if (code < 0x80 || encoding == PG_UTF8)
		return code != 0;
	conversion = FindDefaultConversion(PG_CATALOG_NAMESPACE, PG_UTF8, encoding);
	unicode_to_utf8(code, utf8);
	return OidIsValid(conversion) &&
		   pg_do_encoding_conversion_buf(conversion, PG_UTF8, encoding, utf8, pg_utf_mblen(utf8),
										 converted, sizeof(converted), true) > 0;
}

/* The end of the string that opens at "at", or NULL if jsonb cannot hold it. */
static const char *
skip_string(const char *at, const char *end)
{
	for (at++; at < end && *at != '"'; at++)
	{
		pg_wchar code;

		if (*at != '\\')
			continue;
		if (at + 1 == end)
			return NULL;
		if (at[1] != 'u')
		{
			at++;
			continue;
		}
		code = escaped_unit(at, end);
		if (is_utf16_surrogate_first(code) &&
			is_utf16_surrogate_second(escaped_unit(at + ESCAPE_LEN, end)))
		{
			at += ESCAPE_LEN;
			code = surrogate_pair_to_codepoint(code, escaped_unit(at, end));
		}
		if (is_utf16_surrogate_first(code) || is_utf16_surrogate_second(code) ||
			!database_has_character(code))
			return NULL;
		at += ESCAPE_LEN - 1;
	}
	return at < end ? at + 1 : NULL;
}

/* Likewise for the number whose first digit is at "at". */
static const char *
skip_number(const char *at, const char *end, int *zeros)
{
	const char *start = at;
	int64 digits;
	int exponent = 0;

	while (at < end && (isdigit((unsigned char) *at) || *at == '.'))
		at++;
	digits = at - start;
	if (at < end && (*at == 'e' || *at == 'E'))
	{
		at++;
		if (at < end && (*at == '+' || *at == '-'))
			at++;
		for (; at < end && isdigit((unsigned char) *at) && exponent <= MAX_DIGITS; at++)
			exponent = exponent * 10 + (*at - '0');
	}
	*zeros += exponent;
	return digits + exponent <= MAX_DIGITS && *zeros <= MAX_ZEROS ? at : NULL;
}

/* Append the text without white space, or give up midway.  Syntax is not checked. */
static bool
write_compact(StringInfo out, Slice json, int depth)
{
	const char *end = json.data + json.len;
	const char *unwritten = json.data;
	int zeros = 0;

	for (const char *at = json.data; at < end;)
	{
		if (*at == '"')
			at = skip_string(at, end);
		else if (isdigit((unsigned char) *at))
			at = skip_number(at, end, &zeros);
		else if ((unsigned char) *at <= ' ')
		{
			appendBinaryStringInfo(out, unwritten, (int) (at - unwritten));
			unwritten = ++at;
		}
		else
		{
			depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
			at++;
		}
		if (at == NULL || depth > JSON_MAX_DEPTH)
			return false;
	}
	appendBinaryStringInfo(out, unwritten, (int) (end - unwritten));
	return true;
}

static void
replace_with_string(StringInfo out, int start, Slice string)
{
	out->len = start;
	json_write_string(out, string);
}

void
embed_json(StringInfo out, Slice json, int depth)
{
	int start = out->len;

	if (!write_compact(out, json, depth))
		replace_with_string(out, start, json);
}

static bool
is_json(Slice text)
{
	JsonLexContext *lexer = compat_json_lexer(text.data, text.len, GetDatabaseEncoding());

	return pg_parse_json(lexer, &nullSemAction) == JSON_SUCCESS;
}

void
embed_text(StringInfo out, Slice text, int depth)
{
	int start = out->len;

	/* In this order, since the parser recurses. */
	if (!write_compact(out, text, depth) || !is_json(text))
		replace_with_string(out, start, text);
}

static bool
is_too_deep(Jsonb *jsonb, int depth)
{
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue value;

	if (depth + VARSIZE(jsonb) / MIN_BYTES_PER_LEVEL <= JSON_MAX_DEPTH)
		return false;

	iterator = JsonbIteratorInit(&jsonb->root);
	while (depth <= JSON_MAX_DEPTH &&
		   (token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
		depth += (token == WJB_BEGIN_ARRAY || token == WJB_BEGIN_OBJECT) -
				 (token == WJB_END_ARRAY || token == WJB_END_OBJECT);
	return depth > JSON_MAX_DEPTH;
}

void
embed_jsonb(StringInfo out, Jsonb *jsonb, int depth)
{
	if (is_too_deep(jsonb, depth))
		json_write_string(out, slice_of_cstring(JsonbToCString(NULL, &jsonb->root, 0)));
	else
		json_write_jsonb(out, &jsonb->root, depth);
}

static int
count_values(Slice json)
{
	bool in_string = false;
	int count = 0;

	for (int i = 0; i < json.len; i++)
	{
		char c = json.data[i];

		if (c == '\\')
			i++;
		else if (c == '"')
			in_string = !in_string;
		else if (!in_string && (c == ',' || c == '[' || c == '{'))
			count++;
	}
	return count;
}

void
embed_limit_values(StringInfo out, int start)
{
	Slice value = {out->data + start, out->len - start};

	if (likely(out->len <= ALWAYS_FITS_BYTES) || (value.data[0] != '[' && value.data[0] != '{') ||
		count_values(slice_of_buffer(out)) <= MAX_VALUES)
		return;
	value.data = slice_to_cstring(value);
	replace_with_string(out, start, value);
}
