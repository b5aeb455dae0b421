/*
 * sockets.c
 *		The relay's wait on its latch and the destinations' sockets.
 *
 * A WaitEventSet cannot drop a socket, so it is built anew when one goes.  A
 * connection that is merely idle between two requests stays in it, and changes
 * are applied only before a wait, so steady traffic costs no system call here.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "destination/sockets.h"

#define EVENTS_PER_WAIT 128

/* Room for sockets that come after the set was built. */
#define SPARE_PLACES 64

/* Descriptors left for name lookups, certificate files and the set itself. */
#define SPARE_DESCRIPTORS 8

typedef struct Watch
{
	int wanted;
	int registered; /* 0 if it is not in the set */
	int place;
	SocketReady ready;
	void *arg;
} Watch;

static Watch *watches; /* by descriptor; from malloc() */
static int nwatches;

static WaitEventSet *set;
static int free_places;
static bool changed;
static bool must_rebuild = true;

bool
sockets_watch(pgsocket socket, int events, SocketReady ready, void *arg)
{
	Watch *watch;

	if (socket >= nwatches)
	{
		int count = socket * 2 + 1;
		Watch *grown = realloc(watches, count * sizeof(Watch));

		if (grown == NULL)
			return false;
		memset(grown + nwatches, 0, (count - nwatches) * sizeof(Watch));
		watches = grown;
		nwatches = count;
	}
	watch = &watches[socket];
	watch->wanted = events;
	watch->ready = ready;
	watch->arg = arg;
	changed |= events != 0 && events != watch->registered;
	return true;
}

void
sockets_forget(pgsocket socket)
{
	if (socket < nwatches)
	{
		must_rebuild |= watches[socket].registered != 0;
		watches[socket] = (Watch){0};
	}
}

static void
start_new_set(void)
{
	free_places = SPARE_PLACES;
	for (int socket = 0; socket < nwatches; socket++)
	{
		watches[socket].registered = 0;
		free_places += watches[socket].wanted != 0;
	}
	if (set)
		FreeWaitEventSet(set);
	set = compat_create_wait_event_set(free_places + 2);
	AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
}

/* False if the set is full. */
static bool
apply_changes(void)
{
	for (int socket = 0; socket < nwatches; socket++)
	{
		Watch *watch = &watches[socket];

		if (watch->wanted == 0 || watch->wanted == watch->registered)
			continue;
		if (watch->registered != 0)
			ModifyWaitEvent(set, watch->place, watch->wanted, NULL);
		else if (free_places-- > 0)
			watch->place = AddWaitEventToSet(set, watch->wanted, socket, NULL, NULL);
		else
			return false;
		watch->registered = watch->wanted;
	}
	return true;
}

void
sockets_wait(long timeout_ms)
{
	WaitEvent events[EVENTS_PER_WAIT];
	int count;

	if (must_rebuild || (changed && !apply_changes()))
	{
		start_new_set();
		apply_changes();
	}
	must_rebuild = changed = false;

	count = WaitEventSetWait(set, timeout_ms, events, EVENTS_PER_WAIT,
							 compat_wait_event("OutboxRelayMain"));
	for (int i = 0; i < count; i++)
	{
		if (events[i].events & WL_LATCH_SET)
			ResetLatch(MyLatch);
		else if (watches[events[i].fd].wanted != 0)
			watches[events[i].fd].ready(events[i].fd, (int) events[i].events,
										watches[events[i].fd].arg);
		else
			must_rebuild = true; /* or an idle socket that is ready would keep us awake */
	}
}

/* AcquireExternalFD() grants a third of the descriptors. */
int
sockets_budget(void)
{
	return Max(max_safe_fds / 3 - SPARE_DESCRIPTORS, 4);
}
