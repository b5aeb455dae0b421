/*
 * cache.c
 *		What a trigger works out once, and needs for every row.
 *
 * An entry depends on its table, on the root above it, and on the composite
 * types of its columns.  Rather than track them, we start afresh when any
 * relation changes: to build an entry takes about as long as one INSERT.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "capture/cache.h"

typedef struct Entry
{
	Oid trigger;
	void *built;
} Entry;

static MemoryContext context;
static HTAB *entries;
static bool stale = true;

static void
relation_changed(Datum arg, Oid relid)
{
	stale = true;
}

static void
schema_changed(Datum arg, int cache, uint32 hash)
{
	stale = true;
}

static void
start_afresh(void)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Entry)};

	if (context == NULL)
	{
		context = AllocSetContextCreate(CacheMemoryContext, "outbox_saga capture",
										ALLOCSET_DEFAULT_SIZES);
		CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, schema_changed, (Datum) 0);
	}
	MemoryContextReset(context);
	control.hcxt = context;
	entries =
		hash_create("outbox_saga triggers", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	stale = false;
}

void *
cache_get(TriggerData *trigger, void *(*build)(TriggerData *trigger))
{
	Oid *key = &trigger->tg_trigger->tgoid;
	Entry *entry;

	if (stale)
		start_afresh();

	entry = hash_search(entries, key, HASH_FIND, NULL);
	if (entry == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		void *built = build(trigger);

		MemoryContextSwitchTo(caller);
		entry = hash_search(entries, key, HASH_ENTER, NULL);
		entry->built = built;
	}
	return entry->built;
}
