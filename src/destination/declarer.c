/*
 * declarer.c
 *		Whether a destination has a superuser's rights.
 *
 * It has them if a superuser declared it, and for as long as that role is one.
 * Destinations ask outside any transaction, so the answers are kept here.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/memutils.h"

#include "common/json.h"
#include "destination/declarer.h"

typedef struct Declarer
{
	struct Declarer *next;
	const char *name;
	bool is_superuser;
} Declarer;

static Declarer *declarers;

static Declarer *
find(const char *name)
{
	Declarer *declarer = declarers;

	while (declarer && strcmp(declarer->name, name) != 0)
		declarer = declarer->next;
	return declarer;
}

/* NULL unless it was a superuser. */
static const char *
name_of(JsonbContainer *options)
{
	return declarer_was_superuser(options) ? json_member_text(options, "declared_by") : NULL;
}

void
declarer_note(JsonbContainer *options)
{
	const char *name = name_of(options);

	if (name && !find(name))
	{
		Declarer *added = MemoryContextAlloc(TopMemoryContext, sizeof(Declarer));

		*added = (Declarer){declarers, MemoryContextStrdup(TopMemoryContext, name), false};
		declarers = added;
	}
	declarer_review();
}

void
declarer_review(void)
{
	for (Declarer *declarer = declarers; declarer; declarer = declarer->next)
	{
		Oid role = get_role_oid(declarer->name, true);

		declarer->is_superuser = OidIsValid(role) && superuser_arg(role);
	}
}

bool
declarer_was_superuser(JsonbContainer *options)
{
	JsonbValue *flag = json_member(options, "by_superuser");

	return flag && flag->type == jbvBool && flag->val.boolean;
}

bool
declarer_is_superuser(JsonbContainer *options)
{
	const char *name = name_of(options);
	const Declarer *declarer = name ? find(name) : NULL;

	return declarer && declarer->is_superuser;
}
