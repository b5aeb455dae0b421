/*
 * subtransaction.h
 *		Surviving an error within a transaction.
 */
#ifndef OUTBOX_SAGA_SUBTRANSACTION_H
#define OUTBOX_SAGA_SUBTRANSACTION_H

/*
 * Call work(arg) in a subtransaction, and in the current memory context.  Returns
 * the error that rolled it back, or NULL.  A cancel is returned like any other.
 */
extern ErrorData *subtransaction_try(void (*work)(void *arg), void *arg);

#endif
