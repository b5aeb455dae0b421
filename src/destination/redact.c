/*
 * redact.c
 *		Quoting what a receiver said, without the secrets that it may echo.
 *
 * An echo is seldom exact: it is escaped for JSON or HTML, decoded, folded to
 * lower case, or only a part.  All of these leave runs of letters and digits
 * alone, so the comparison goes word by word.
 */
#include "postgres.h"

#include <ctype.h>

#include "mb/pg_wchar.h"

#include "destination/redact.h"

#define MASK "***"

/* A shorter word is masked only where it stands alone. */
#define MIN_EMBEDDED 4

/* So much of a longer word is enough to give it away. */
#define TELLING_LENGTH 8

static inline bool
is_word_byte(char c)
{
	return IS_HIGHBIT_SET(c) || isalnum((unsigned char) c);
}

/* Take off the leading run of word bytes, or of other bytes. */
static Slice
take_run(Slice *rest)
{
	Slice run = {rest->data, 1};

	while (run.len < rest->len && is_word_byte(run.data[run.len]) == is_word_byte(run.data[0]))
		run.len++;
	*rest = (Slice){rest->data + run.len, rest->len - run.len};
	return run;
}

static bool
gives_away(Slice word, Slice secret)
{
	int len = Min(secret.len, TELLING_LENGTH);

	if (secret.len < MIN_EMBEDDED && word.len != secret.len)
		return false;
	for (int i = 0; i + len <= word.len; i++)
		for (int j = 0; j + len <= secret.len; j++)
			if ((word.data[i] | 0x20) == (secret.data[j] | 0x20) &&
				pg_strncasecmp(word.data + i, secret.data + j, len) == 0)
				return true;
	return false;
}

static bool
is_sensitive(Slice word, Slice sensitive)
{
	while (sensitive.len > 0)
		if (gives_away(word, take_run(&sensitive)))
			return true;
	return false;
}

static void
write_printable(StringInfo out, Slice run)
{
	bool is_text =
		GetDatabaseEncoding() == PG_UTF8 && pg_verify_mbstr(PG_UTF8, run.data, run.len, true);

	for (int i = 0; i < run.len; i++)
	{
		unsigned char c = run.data[i];

		if (c == ' ' || (c >= '\t' && c <= '\r'))
			c = ' ';
		else if (IS_HIGHBIT_SET(c) ? !is_text : iscntrl(c))
			c = '?';
		if (c != ' ' || out->len == 0 || out->data[out->len - 1] != ' ')
			appendStringInfoChar(out, (char) c);
	}
}

void
redact_write(StringInfo out, Slice said, bool is_cut, Slice sensitive)
{
	said = slice_trim(said);
	while (said.len > 0)
	{
		Slice run = take_run(&said);
		bool is_word = is_word_byte(run.data[0]);

		/* The start of a secret could be too short to be recognized. */
		if (is_word && is_cut && said.len == 0 && run.len < 2 * TELLING_LENGTH)
			break;
		if (is_word && is_sensitive(run, sensitive))
			appendStringInfoString(out, MASK);
		else
			write_printable(out, run);
	}
	if (is_cut)
		appendStringInfoString(out, "...");
}
