/*
 * address.h
 *		Messages for one subscription, whose sender waits for an answer.
 */
#ifndef OUTBOX_SAGA_ADDRESS_H
#define OUTBOX_SAGA_ADDRESS_H

#include "delivery/subscription.h"
#include "destination/destination.h"

/* The sender's side. */
typedef struct AddressHook
{
	/*
	 * Say what an answer means, by changing its outcome and error if need be, and
	 * return a note to be recorded, or NULL.  It may be outside a transaction, and
	 * must not raise.  The current memory context lasts as long as the note.
	 */
	void *(*judge)(const Subscription *subscription, const Message *message, Answer *answer);

	/* In the transaction that settles the message, or an earlier one.  It must not wait. */
	void (*record)(void *note);
} AddressHook;

extern const AddressHook *address_hook;

/* Append an addressed message.  It is delivered only until it is withdrawn. */
extern void address_send(const Message *message);

/* False if no such message is awaited.  The calls for one message must take turns. */
extern bool address_withdraw(const pg_uuid_t *id);

/* Of an addressed message that is committed, as things are now. */
extern bool address_is_withdrawn(const pg_uuid_t *id);

/* For the relay: judge an answer now, and record it with the others before a ledger is saved. */
extern void address_take_answer(const Subscription *subscription, const Message *message,
								Answer *answer);
extern bool address_has_answers(void);
extern void address_record_answers(void);

/* For a consumer's transaction: record that an attempt failed.  Returns the error to show. */
extern const char *address_record_failure(const Subscription *subscription, const Message *message,
										  const char *error);

#endif
