/*
 * address.h
 *		Messages for one subscription, whose sender waits for an answer.
 */
#ifndef OUTBOX_SAGA_ADDRESS_H
#define OUTBOX_SAGA_ADDRESS_H

#include "log/message.h"

/* Append an addressed message.  It is delivered only until its "handle" is withdrawn. */
extern void address_send(const Message *message, const char *handle);

/* Harmless if there is no such message.  The calls for one handle must take turns. */
extern void address_withdraw(const char *handle);

/* Of an addressed message that is committed, as things are now. */
extern bool address_is_withdrawn(const pg_uuid_t *id);

#endif
