/*
 * declarer.h
 *		Whether a destination has a superuser's rights.
 */
#ifndef OUTBOX_SAGA_DECLARER_H
#define OUTBOX_SAGA_DECLARER_H

#include "utils/jsonb.h"

/* In a transaction: look up the role that declared a destination, and keep an eye on it. */
extern void declarer_note(JsonbContainer *options);

/* In a transaction: look up those roles again. */
extern void declarer_review(void);

/* Whether the role was a superuser when it declared the destination. */
extern bool declarer_was_superuser(JsonbContainer *options);

/* Whether it also was at the last look.  Needs no transaction. */
extern bool declarer_is_superuser(JsonbContainer *options);

#endif
