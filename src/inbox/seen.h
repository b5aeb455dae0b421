/*
 * seen.h
 *		The record of what has been received.
 */
#ifndef OUTBOX_SAGA_SEEN_H
#define OUTBOX_SAGA_SEEN_H

#include "inbox/identity.h"

/*
 * Record identities, and set is_new[] for the first of each that was not on
 * record.  Returns how many those are.  It waits for any open transaction that
 * has recorded one of them.  Once ours has committed, all of them are durable.
 */
extern int seen_record(const Identity *identities, int count, bool *is_new);

#endif
