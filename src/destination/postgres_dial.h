/*
 * postgres_dial.h
 *		Making a libpq connection in the relay's event loop.
 */
#ifndef OUTBOX_SAGA_POSTGRES_DIAL_H
#define OUTBOX_SAGA_POSTGRES_DIAL_H

#include "destination/postgres_conninfo.h"
#include "destination/transfer.h"

#define DIAL_MAX_ADDRESSES 16
#define DIAL_ADDRESS_BYTES 64

/* Start with zeroes, and fill in the first four. */
typedef struct Dial
{
	const Conninfo *conninfo;
	int64 timeout; /* for a lookup, and for each address */
	StringInfoData errors;

	/*
	 * Called once, unless hung up first.  With no error, "conn" is ready and does
	 * not block.  The error is free of secrets.  This may free the dial.
	 */
	void (*done)(struct Dial *dial, const char *error);

	PGconn *conn;
	pgsocket socket;	  /* of "conn" */
	TimestampTz deadline; /* call postgres_dial_time_out() then */

	ConninfoHost host; /* the one being tried, with the address being tried */
	int next_host;
	Transfer lookup; /* has a handle while it runs */
	char addresses[DIAL_MAX_ADDRESSES][DIAL_ADDRESS_BYTES];
	int naddresses;
	int next_address;
	const char *phase;
} Dial;

extern void postgres_dial_start(Dial *dial);
extern void postgres_dial_time_out(Dial *dial);

/* Stop dialling, or close the connection that was made.  Never waits. */
extern void postgres_dial_hang_up(Dial *dial);

/* Is the connection's address one that may not be used, by the setting as it is now? */
extern bool postgres_dial_is_denied(const Dial *dial);

#endif
