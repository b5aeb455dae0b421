/*
 * cache.h
 *		What a trigger works out once, and needs for every row.
 */
#ifndef OUTBOX_SAGA_CACHE_H
#define OUTBOX_SAGA_CACHE_H

#include "commands/trigger.h"

/*
 * What "build" returned for this trigger, unless a table, type or schema has
 * changed since.  It is good until the next call, so run no user code meanwhile.
 */
extern void *cache_get(TriggerData *trigger, void *(*build)(TriggerData *trigger));

#endif
