/*
 * gate.h
 *		Nothing leaves the database before its commit is durable.
 */
#ifndef OUTBOX_SAGA_GATE_H
#define OUTBOX_SAGA_GATE_H

#include "access/xlogdefs.h"
#include "executor/tuptable.h"

/* Flush the commit of a row that a scan has just fetched, if that was asynchronous. */
extern void gate_flush_row(TupleTableSlot *slot);

/* Do commits here have to reach synchronous standbys too? */
extern bool gate_has_standbys(void);

/* Flush every commit so far, and return the LSN that standbys must reach for them. */
extern XLogRecPtr gate_flush_all(void);
extern bool gate_replicated(XLogRecPtr lsn);

/* Make every commit so far durable.  False if the standbys take over "timeout" microseconds. */
extern bool gate_pass(int64 timeout);

/* Have this transaction's commit wait until it is durable, whatever synchronous_commit says. */
extern void gate_commit_synchronously(void);

/*
 * The highest position that may be handed out of what is visible by now.  It
 * waits briefly for the standbys, and warns if it has to leave messages out.
 */
extern int64 gate_limit(void);

#endif
