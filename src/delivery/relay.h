/*
 * relay.h
 *		What later modules add to the relay's loop.
 */
#ifndef OUTBOX_SAGA_RELAY_H
#define OUTBOX_SAGA_RELAY_H

/* One short piece of housekeeping, in a transaction of its own.  True if there may be more. */
extern bool (*relay_maintain_hook)(void);

#endif
