/*
 * allowance.h
 *		How the couriers share the relay's memory and sockets.  No I/O.
 */
#ifndef OUTBOX_SAGA_ALLOWANCE_H
#define OUTBOX_SAGA_ALLOWANCE_H

#include "delivery/window.h"

typedef struct Allowance
{
	Size window_bytes; /* for each window */
	Size excess_bytes; /* what all windows together hold beyond that, in large messages */
	int flights;	   /* for each courier whose destination uses sockets */
	int all_flights;   /* what those have under way together */
} Allowance;

/* Divide the memory among so many windows. */
extern void allowance_divide(Allowance *allowance, int nwindows);

/* How much a window holds of the memory that all of them share for large messages. */
extern Size allowance_excess(const Allowance *allowance, const Window *window);

/* Whether a window may take an entry of this size from the log. */
extern bool allowance_has_room(const Allowance *allowance, const Window *window, Size size,
							   TimestampTz now);

/* The same, with enough room after it to be worth a scan. */
extern bool allowance_has_helping(const Allowance *allowance, const Window *window, Size size,
								  TimestampTz now);

/* Whether it may take an entry from aside, which need not wait for a full window to drain. */
extern bool allowance_has_room_for_retry(const Allowance *allowance, const Window *window,
										 Size size);

/* How many bytes of one strand aside are loaded at once. */
extern Size allowance_retry_run(const Allowance *allowance);

extern bool allowance_has_socket(const Allowance *allowance, const Window *window);

#endif
