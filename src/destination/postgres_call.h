/*
 * postgres_call.h
 *		A shipment as a transaction in another database.
 */
#ifndef OUTBOX_SAGA_POSTGRES_CALL_H
#define OUTBOX_SAGA_POSTGRES_CALL_H

#include "destination/destination.h"
#include "destination/postgres_conninfo.h"

typedef struct Call
{
	bool is_command;
	Slice argument;	  /* UTF-8 */
	PGresult *result; /* the first error, or else the last rows */
} Call;

typedef enum CallState
{
	CALL_WRITING,
	CALL_READING,
	CALL_ENDED, /* committed or rolled back */
	CALL_LOST,
} CallState;

/* Allocates in the current memory context.  Raises if a message cannot be sent. */
extern Call postgres_call_prepare(const Shipment *shipment);

/* These never wait.  The far end gives up after the timeout. */
extern CallState postgres_call_send(Call *call, PGconn *conn, int64 timeout);
extern CallState postgres_call_advance(Call *call, PGconn *conn);

/* In any other state than the last two, the call has timed out.  Points into the call. */
extern Answer postgres_call_judge(const Call *call, CallState state, const Conninfo *conninfo);

#endif
