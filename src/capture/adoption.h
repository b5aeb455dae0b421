/*
 * adoption.h
 *		Turning the rows of an application's own outbox table into messages.
 */
#ifndef OUTBOX_SAGA_ADOPTION_H
#define OUTBOX_SAGA_ADOPTION_H

#include "executor/tuptable.h"
#include "nodes/pg_list.h"
#include "utils/rel.h"

typedef struct Adoption Adoption;

/* For rows that are shaped like "desc".  It lives in the current memory context. */
extern Adoption *adoption_make(const char *table, TupleDesc desc, List *options);
extern void adoption_publish(const Adoption *adoption, TupleTableSlot *row);

/* Can rows be deleted without slipping past a trigger or a foreign key? */
extern bool adoption_may_delete(Relation rel);

#endif
