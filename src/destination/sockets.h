/*
 * sockets.h
 *		The relay's wait on its latch and the destinations' sockets.
 */
#ifndef OUTBOX_SAGA_SOCKETS_H
#define OUTBOX_SAGA_SOCKETS_H

#include "storage/latch.h"

/* "events" has WL_SOCKET_READABLE, WL_SOCKET_WRITEABLE or both. */
typedef void (*SocketReady)(pgsocket socket, int events, void *arg);

/*
 * Say what a socket waits for; 0 is nothing, for now.  These two never raise an
 * error, so a library's callback may use them.  False means out of memory.
 */
extern bool sockets_watch(pgsocket socket, int events, SocketReady ready, void *arg);

/* The socket is being closed, or may be without our hearing of it. */
extern void sockets_forget(pgsocket socket);

/* Sleep until the latch is set or a socket is ready, and call those that are. */
extern void sockets_wait(long timeout_ms);

/* How many sockets all destinations together may have open. */
extern int sockets_budget(void);

#endif
