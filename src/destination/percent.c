/*
 * percent.c
 *		Percent-encoding, of which each part of a request wants its own.
 */
#include "postgres.h"

#include <ctype.h>

#include "destination/percent.h"

static inline bool
stays(unsigned char c, PercentSet set)
{
	if (c <= ' ' || c > '~')
		return c == ' ' && set == PERCENT_HEADER;
	if (set == PERCENT_COMPONENT)
		return isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~';
	return set != PERCENT_CLOUDEVENTS || (c != '"' && c != '%');
}

void
percent_encode(StringInfo out, Slice bytes, PercentSet set)
{
	static const char digits[] = "0123456789ABCDEF";

	for (int i = 0; i < bytes.len; i++)
	{
		unsigned char c = bytes.data[i];

		if (stays(c, set))
			appendStringInfoCharMacro(out, c);
		else
			appendBinaryStringInfo(out, (char[]){'%', digits[c >> 4], digits[c & 15]}, 3);
	}
}

void
percent_decode(StringInfo out, Slice encoded)
{
	for (int i = 0; i < encoded.len; i++)
	{
		char c = encoded.data[i];

		if (c == '%' && i + 2 < encoded.len && isxdigit((unsigned char) encoded.data[i + 1]) &&
			isxdigit((unsigned char) encoded.data[i + 2]))
		{
			hex_decode(encoded.data + i + 1, 2, &c);
			i += 2;
		}
		appendStringInfoChar(out, c);
	}
}
