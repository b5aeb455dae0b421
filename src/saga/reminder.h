/*
 * reminder.h
 *		An executor's work on the sagas that have mail, or whose locks may be free.
 */
#ifndef OUTBOX_SAGA_REMINDER_H
#define OUTBOX_SAGA_REMINDER_H

#include "saga/queue.h"

/*
 * Act on the first of some reminders that are due, and on as many of the others as
 * can be done in a moment.  Returns how many.  Call it outside any transaction.
 */
extern int reminder_heed(const QueueEntry *entries, int count);

#endif
