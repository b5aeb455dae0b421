/*
 * field.c
 *		Picking one value out of JSON text that is known to be valid.
 *
 * To turn a payload into jsonb takes many times its size in memory.  Stepping
 * over what is not wanted takes none.
 */
#include "postgres.h"

#include "common/json.h"
#include "destination/field.h"

/* Take off the next name or value, and the punctuation before it.  Empty at the end. */
static Slice
take_item(Slice *rest)
{
	const char *end = rest->data + rest->len;
	const char *start = rest->data + Min(rest->len, 1);
	const char *at = start;
	bool in_string = false;
	int depth = 0;

	for (; at < end; at++)
	{
		if (*at == '"')
			in_string = !in_string;
		else if (in_string)
			at += *at == '\\' && at + 1 < end;
		else if (*at == '{' || *at == '[')
			depth++;
		else if (*at == '}' || *at == ']' ? depth-- == 0 : depth == 0 && (*at == ',' || *at == ':'))
			break;
	}
	*rest = (Slice){at, (int) (end - at)};
	return slice_trim((Slice){start, (int) (at - start)});
}

/* Of members with one name the last counts, as in jsonb. */
static Slice
find_member(Slice object, Slice name)
{
	Slice found = {0};

	for (Slice key; (key = take_item(&object)).len > 0;)
	{
		Slice value = take_item(&object);

		if (slice_equals(json_unquote(key), name))
			found = value;
	}
	return found;
}

static Slice
find_element(Slice array, Slice digits)
{
	char *end;
	long index = strtol(digits.data, &end, 10);

	if (end == digits.data + digits.len && index >= 0)
		for (Slice element; (element = take_item(&array)).len > 0;)
			if (index-- == 0)
				return element;
	return (Slice){0};
}

Slice
field_find(Slice json, const char *path)
{
	json = slice_trim(json);
	while (*path && json.len > 0)
	{
		Slice step = {path, (int) strcspn(path, ".")};

		json = json.data[0] == '{'	 ? find_member(json, step)
			   : json.data[0] == '[' ? find_element(json, step)
									 : (Slice){0};
		path += step.len + (path[step.len] == '.');
	}
	return json.len == 0 || json.data[0] == 'n' ? (Slice){0} : json;
}
