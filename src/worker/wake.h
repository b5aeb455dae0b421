/*
 * wake.h
 *		Telling workers about new work, and waiting for their progress.
 *
 * Everything here is about the current database, and is harmless when the
 * library is not preloaded.
 */
#ifndef OUTBOX_SAGA_WAKE_H
#define OUTBOX_SAGA_WAKE_H

#include "datatype/timestamp.h"
#include "utils/uuid.h"

/* In place of a role: the database's relay. */
#define WAKE_RELAY InvalidOid

/* In place of a role that does not exist: its jobs go to a stand-in.  No role has this OID. */
#define WAKE_NO_ROLE ((Oid) 1)

extern void wake_init(void);

/*
 * This transaction leaves work for the executors of a role, filed under the
 * time "due", which may be past or future.  They hear of it when the
 * transaction ends, either way: a rollback frees rows that they have skipped.
 */
extern void wake_after_transaction(Oid role, TimestampTz due);

/* For work that they know of, and can have skipped only if it is due by then. */
extern void wake_if_due_after_transaction(Oid role, TimestampTz due);

/* This transaction has drawn positions in the log. */
extern void wake_for_log(void);

/*
 * The end of a prepared transaction runs no callback.  So it leaves its wake-ups
 * under its name, and the transaction that is about to end it takes them over.
 * These two need the preload.
 */
extern void wake_when_prepared_as(const char *gid);
extern void wake_for_prepared(const char *gid);

/* What a wait is about, so that it is not woken for everything.  Unrelated ones may share one. */
#define WAKE_DELIVERY 0
extern int wake_subject(const pg_uuid_t *id);

/*
 * Sleep until check(arg) holds, or return false after "timeout" microseconds.
 * It is tried whenever somebody announces progress on the subject, and now and
 * then besides, in a memory context that is reset each time.
 */
extern bool wake_await(int subject, bool (*check)(void *), void *arg, int64 timeout);
extern void wake_announce(int subject);
extern void wake_announce_after_transaction(int subject);

/* The position up to which the relay has found the log durable, or 0. */
extern int64 wake_get_durable(void);
extern void wake_set_durable(int64 position);

#endif
