/*
 * options.c
 *		A trigger's configuration, kept in its arguments as "name=value".
 */
#include "postgres.h"

#include "nodes/value.h"

#include "capture/options.h"

static String *
make_option(const char *name, const char *value)
{
	return makeString(psprintf("%s=%s", name, value));
}

List *
options_of_trigger(const Trigger *trigger)
{
	List *options = NIL;

	for (int i = 0; i < trigger->tgnargs; i++)
		options = lappend(options, makeString(pstrdup(trigger->tgargs[i])));
	return options;
}

List *
options_add(List *options, const char *name, const char *value)
{
	return lappend(options, make_option(name, value));
}

List *
options_add_all(List *options, const char *name, List *values)
{
	ListCell *cell;

	foreach (cell, values)
		options = options_add(options, name, strVal(lfirst(cell)));
	return options;
}

char *
options_value(Node *option, const char *name)
{
	char *text = strVal(option);
	size_t len = strlen(name);

	return strncmp(text, name, len) == 0 && text[len] == '=' ? text + len + 1 : NULL;
}

List *
options_values(List *options, const char *name)
{
	List *values = NIL;
	ListCell *cell;

	foreach (cell, options)
	{
		char *value = options_value(lfirst(cell), name);

		if (value)
			values = lappend(values, makeString(value));
	}
	return values;
}

bool
options_have_flag(List *options, const char *flag)
{
	return list_member(options, make_option(OPTION_FLAG, flag));
}

List *
options_rename_column(List *options, const char *from, const char *to)
{
	static const char *const followers[] = {OPTION_COLUMN, OPTION_KEY, OPTION_ID, OPTION_PAYLOAD,
											OPTION_TOPIC_COLUMN};
	List *renamed = list_copy(options);
	ListCell *cell;

	foreach (cell, renamed)
		for (size_t i = 0; i < lengthof(followers); i++)
			if (equal(lfirst(cell), make_option(followers[i], from)))
			{
				lfirst(cell) = make_option(followers[i], to);
				break;
			}

	/* The old name stays excluded: a column that takes it is likely to hold the same secret. */
	if (list_member(options, make_option(OPTION_EXCLUDE, from)))
		renamed = list_append_unique(renamed, make_option(OPTION_EXCLUDE, to));
	return renamed;
}
