/*
 * topics.c
 *		Matching topics against a comma-separated list of patterns.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "log/topics.h"

#define MAX_LIST_BYTES 65536

PG_FUNCTION_INFO_V1(outbox_check_topics);

Topics *
topics_compile(Slice list)
{
	int count = 1;
	Topics *topics;
	char *start;

	if (list.len > MAX_LIST_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("list of topics is too long"),
				errdetail("It has %d bytes, and the limit is %d.", list.len, MAX_LIST_BYTES),
				errhint("Cover several topics with one pattern, as in \"order.*\"."));

	for (int i = 0; i < list.len; i++)
		count += list.data[i] == ',';
	topics = palloc(offsetof(Topics, patterns) + count * sizeof(Slice) + list.len + 1);
	topics->count = count;
	start = memcpy(&topics->patterns[count], list.data, list.len);
	start[list.len] = ',';

	for (int i = 0; i < count; i++)
	{
		char *end = strchr(start, ',');

		topics->patterns[i] = slice_trim((Slice){start, (int) (end - start)});
		if (topics->patterns[i].len == 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("list of topics \"%.*s\" has an empty pattern", list.len, list.data),
					errhint("Separate patterns by commas, as in \"order.*, user.created\"; "
							"\"*\" matches all."));
		start = end + 1;
	}
	return topics;
}

/* A mismatch goes back only to the last star, so the work is at most quadratic in the topic. */
static bool
pattern_matches(Slice pattern, Slice topic)
{
	int p = 0;
	int after_star = -1;
	int star_end = 0;

	for (int t = 0; t < topic.len;)
	{
		if (p < pattern.len && pattern.data[p] == '*')
		{
			after_star = ++p;
			star_end = t;
			if (p == pattern.len)
				return true;
		}
		else if (p < pattern.len && pattern.data[p] == topic.data[t])
		{
			p++;
			t++;
		}
		else if (after_star >= 0)
		{
			/* In EUC, the end of one character and the start of the next can spell a third. */
			star_end += IS_HIGHBIT_SET(topic.data[star_end])
							? pg_encoding_mblen(GetDatabaseEncoding(), topic.data + star_end)
							: 1;
			p = after_star;
			t = star_end;
		}
		else
			return false;
	}
	while (p < pattern.len && pattern.data[p] == '*')
		p++;
	return p == pattern.len;
}

/* A pattern cannot start or end with a space, so a topic's do not count either. */
bool
topics_match(const Topics *topics, Slice topic)
{
	topic = slice_trim(topic);
	for (int i = 0; i < topics->count; i++)
		if (pattern_matches(topics->patterns[i], topic))
			return true;
	return false;
}

Datum
outbox_check_topics(PG_FUNCTION_ARGS)
{
	topics_compile(slice_of_text(PG_GETARG_TEXT_PP(0)));
	PG_RETURN_VOID();
}
