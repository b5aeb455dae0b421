/*
 * handout.h
 *		Which message a pull consumer means by an id.
 */
#ifndef OUTBOX_SAGA_HANDOUT_H
#define OUTBOX_SAGA_HANDOUT_H

#include "delivery/claim.h"

/* Remember a poll's messages (Owed, by position).  Returns those that it may hand out. */
extern List *handout_record(int32 subscription, List *owed);

extern Ticket *handout_tickets(int32 subscription, const pg_uuid_t *ids, int count);

#endif
