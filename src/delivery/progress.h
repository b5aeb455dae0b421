/*
 * progress.h
 *		Storing the positions that a subscription is done with.
 */
#ifndef OUTBOX_SAGA_PROGRESS_H
#define OUTBOX_SAGA_PROGRESS_H

#include "utils/snapshot.h"

#include "delivery/positions.h"

extern void progress_load(int32 subscription, Snapshot snapshot, Positions *set);

/*
 * Store the set, in place of the rows that end at "from" or later, whose
 * content is added to it first.  Pass the cursor as it was loaded or last saved.
 */
extern void progress_save(int32 subscription, Positions *set, int64 from);

/* Delete every row.  Needs the subscription's exclusive lock. */
extern void progress_clear(int32 subscription);

#endif
