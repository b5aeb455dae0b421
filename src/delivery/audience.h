/*
 * audience.h
 *		Which couriers may want a message.
 */
#ifndef OUTBOX_SAGA_AUDIENCE_H
#define OUTBOX_SAGA_AUDIENCE_H

#include "delivery/courier.h"

/*
 * The couriers that the message's topic or address does not rule out.  The list
 * lasts until the next call.  Each courier that is asked or listed adds 1 to *work.
 */
extern const List *audience_of(const Message *message, const List *couriers, int64 *work);

/* A courier has come or gone. */
extern void audience_forget(void);

#endif
