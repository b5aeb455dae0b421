/*
 * options.h
 *		A trigger's configuration, kept in its arguments as "name=value".
 *
 * There it is part of the schema: every dump has it, and partitions inherit it.
 * Options are a list of String nodes, in which a name may occur many times.
 */
#ifndef OUTBOX_SAGA_OPTIONS_H
#define OUTBOX_SAGA_OPTIONS_H

#include "nodes/pg_list.h"
#include "utils/reltrigger.h"

/* These name a column. */
#define OPTION_COLUMN "column"
#define OPTION_EXCLUDE "exclude"
#define OPTION_KEY "key"
#define OPTION_ID "id"
#define OPTION_PAYLOAD "payload"
#define OPTION_TOPIC_COLUMN "topic_column"

#define OPTION_TOPIC "topic"
#define OPTION_FLAG "with"

#define FLAG_BIG_NUMBERS_AS_TEXT "big_numbers_as_text"
#define FLAG_NO_KEY "no_key"
#define FLAG_SPLIT_KEY_CHANGES "split_key_changes"
#define FLAG_DELETE_ROWS "delete_rows"

extern List *options_of_trigger(const Trigger *trigger);

extern List *options_add(List *options, const char *name, const char *value);
extern List *options_add_all(List *options, const char *name, List *values);

/* The value if the option has this name, or else NULL. */
extern char *options_value(Node *option, const char *name);
extern List *options_values(List *options, const char *name);
extern bool options_have_flag(List *options, const char *flag);

extern List *options_rename_column(List *options, const char *from, const char *to);

#endif
