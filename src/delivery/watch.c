/*
 * watch.c
 *		The relay wakes the executors of those handlers that want a new message.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "delivery/handler.h"
#include "delivery/watch.h"
#include "log/scan.h"
#include "worker/wake.h"

/* With more news than this, let the executors find out for themselves. */
#define MAX_POSITIONS 1000

static MemoryContext context;
static List *subscriptions;
static int64 watched;

void
watch_reconfigure(int64 position, bool halted)
{
	MemoryContext caller;
	ListCell *cell;

	if (context == NULL)
		context =
			AllocSetContextCreate(TopMemoryContext, "outbox_saga watch", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(context);
	caller = MemoryContextSwitchTo(context);
	subscriptions = halted ? NIL : subscription_list();
	foreach (cell, subscriptions)
		if (!handler_is_runnable(lfirst(cell)))
			subscriptions = foreach_delete_current(subscriptions, cell);
	MemoryContextSwitchTo(caller);
	watched = position;
}

void
watch_log(int64 durable)
{
	List *asleep;
	LogScan *scan;
	Message message;

	if (durable == watched || subscriptions == NIL)
		return;

	asleep = list_copy(subscriptions);
	scan = scan_begin(watched, NULL);
	scan->limit = durable;
	while (asleep != NIL && scan_next(scan, &message))
	{
		ListCell *cell;

		foreach (cell, asleep)
		{
			if (durable - watched > MAX_POSITIONS || subscription_wants(lfirst(cell), &message))
			{
				wake_after_transaction(handler_role(lfirst(cell)), GetCurrentTimestamp());
				asleep = foreach_delete_current(asleep, cell);
			}
		}
	}
	scan_end(scan);
	watched = durable;
}
