/*
 * definition.h
 *		One version of a saga's steps, in memory.
 */
#ifndef OUTBOX_SAGA_DEFINITION_H
#define OUTBOX_SAGA_DEFINITION_H

#include "common/backoff.h"
#include "saga/transition.h"
#include "worker/routine.h"

typedef struct Action
{
	Routine routine;  /* of a call, or that which makes a command's payload */
	const char *role; /* NULL if there is no routine */
	const char *participant;
	const char *command;
	const char *signal;
} Action;

typedef struct Step
{
	const char *name;
	Action actions[SAGA_PHASES];
	Backoff retry;
	Datum only_if;		/* a jsonpath, or 0 */
	const char *result; /* or NULL */
} Step;

typedef struct Definition
{
	int64 id;
	const char *name;
	int64 timeout;	   /* 0 if there is none */
	const char *role;  /* whose executors make the moves that run no routine */
	const char *owner; /* who may send its commands by saga.run() */
	SagaPlan plan;
	Step *steps;
	int works; /* a bit for each SagaWork that occurs */
} Definition;

static inline bool
definition_has_work(const Definition *definition, SagaWork work)
{
	return (definition->works & 1 << work) != 0;
}

/* Definitions last as long as the process.  NULL if a restore has yet to load it. */
extern const Definition *definition_get(int64 id);

/* The newest version.  Raises if there is none. */
extern const Definition *definition_find(text *name);

#endif
