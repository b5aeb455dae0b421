/*
 * audience.c
 *		Which couriers may want a message.  No I/O.
 *
 * The answer is kept for each topic and address, so that a message costs in
 * proportion to its own subscriptions and not to all of them.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "delivery/audience.h"

/* Topics need not repeat, so past this the answers are all thrown away. */
#define MAX_KEPT_BYTES (4 * 1024 * 1024)

typedef struct Subject
{
	bool is_address;
	Slice name;
} Subject;

typedef struct Audience
{
	Subject subject;
	List *couriers;
} Audience;

static MemoryContext context;
static HTAB *audiences; /* NULL until one is asked for */

static uint32
hash_subject(const void *key, Size size)
{
	const Subject *subject = key;

	return hash_bytes((const unsigned char *) subject->name.data, subject->name.len);
}

static int
compare_subjects(const void *left, const void *right, Size size)
{
	const Subject *a = left;
	const Subject *b = right;

	return a->is_address != b->is_address || !slice_equals(a->name, b->name);
}

void
audience_forget(void)
{
	if (audiences)
		MemoryContextDelete(context);
	audiences = NULL;
}

static void
start_afresh(void)
{
	HASHCTL hash = {.keysize = sizeof(Subject),
					.entrysize = sizeof(Audience),
					.hash = hash_subject,
					.match = compare_subjects};

	audience_forget();
	context = hash.hcxt =
		AllocSetContextCreate(TopMemoryContext, "outbox_saga audiences", ALLOCSET_DEFAULT_SIZES);
	audiences = hash_create("outbox_saga audiences", 64, &hash,
							HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

static Audience *
gather(Subject subject, const Message *message, const List *couriers)
{
	MemoryContext caller;
	Audience *audience;
	ListCell *cell;

	if (audiences == NULL || MemoryContextMemAllocated(context, true) > MAX_KEPT_BYTES)
		start_afresh();

	caller = MemoryContextSwitchTo(context);
	subject.name.data = slice_to_cstring(subject.name);
	audience = hash_search(audiences, &subject, HASH_ENTER, NULL);
	audience->couriers = NIL;
	foreach (cell, couriers)
		if (subscription_may_want(((Courier *) lfirst(cell))->subscription, message))
			audience->couriers = lappend(audience->couriers, lfirst(cell));
	MemoryContextSwitchTo(caller);
	return audience;
}

const List *
audience_of(const Message *message, const List *couriers, int64 *work)
{
	bool is_addressed = message->origin == MESSAGE_ADDRESSED;
	Subject subject = {is_addressed, is_addressed ? message->address : message->topic};
	Audience *audience = audiences ? hash_search(audiences, &subject, HASH_FIND, NULL) : NULL;

	if (audience == NULL)
	{
		audience = gather(subject, message, couriers);
		*work += list_length(couriers);
	}
	*work += list_length(audience->couriers);
	return audience->couriers;
}
