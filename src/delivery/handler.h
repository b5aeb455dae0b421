/*
 * handler.h
 *		Subscriptions whose messages go to a function, in an executor.
 */
#ifndef OUTBOX_SAGA_HANDLER_H
#define OUTBOX_SAGA_HANDLER_H

#include "delivery/subscription.h"

extern void handler_init(void);

/* Is this (or NULL) a handler's subscription, and not paused? */
extern bool handler_is_runnable(const Subscription *subscription);

/* Whose executors serve a handler's subscription. */
extern Oid handler_role(const Subscription *subscription);

#endif
