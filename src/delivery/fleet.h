/*
 * fleet.h
 *		All the couriers of a relay, and what they share.
 */
#ifndef OUTBOX_SAGA_FLEET_H
#define OUTBOX_SAGA_FLEET_H

#include "common/backoff.h"

typedef struct FleetOutlook
{
	TimestampTz books_due; /* when a transaction is needed */
	TimestampTz work_due;  /* when a new relay would have something to send */
	bool empty;			   /* nothing in hand, and nothing unsaved */
	bool wound_down;	   /* it has stopped, and the relay may go */
} FleetOutlook;

/* These two need a transaction.  "durable" is how far the log may be read. */
extern void fleet_reconfigure(bool halted, TimestampTz now);
extern void fleet_keep_books(int64 durable, TimestampTz now);

extern void fleet_disband(void);

/* Start and move the flights, and return when to do so again.  Resets the current context. */
extern TimestampTz fleet_dispatch(TimestampTz now);

/* Let the flights land and start no more: at once, or once that holds up nobody. */
extern void fleet_wind_down(bool at_once, TimestampTz now);

extern FleetOutlook fleet_outlook(int64 durable, TimestampTz now);

#endif
