/*
 * dispatch.h
 *		Handing a courier's messages to its destination, and taking the answers.
 */
#ifndef OUTBOX_SAGA_DISPATCH_H
#define OUTBOX_SAGA_DISPATCH_H

#include "delivery/courier.h"

/*
 * Start the flights that may leave, and return when the next can.  Call outside
 * a transaction, in a memory context that may be reset.
 */
extern TimestampTz dispatch_flights(Courier *courier, Allowance *allowance, TimestampTz now);

#endif
