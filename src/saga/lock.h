/*
 * lock.h
 *		Semantic locks: names that one saga at a time holds, from its first action to its end.
 */
#ifndef OUTBOX_SAGA_LOCK_H
#define OUTBOX_SAGA_LOCK_H

#include "utils/array.h"

#include "saga/instance.h"

/* The names that a user gave, checked and without duplicates, as a text[].  0 if there is none. */
extern Datum lock_names(ArrayType *given);

/* Join the line for each of the instance's locks.  This waits for nobody. */
extern void lock_request(const Instance *instance);

/* Take them all or none.  If none, the instance is reminded when it may try again. */
extern bool lock_acquire(const Instance *instance);

/* Give them up, or the places in their lines. */
extern void lock_release(const Instance *instance);

#endif
