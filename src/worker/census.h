/*
 * census.h
 *		Whether this database gets the workers that it needs.
 */
#ifndef OUTBOX_SAGA_CENSUS_H
#define OUTBOX_SAGA_CENSUS_H

typedef struct Census
{
	bool preloaded;
	int workers;  /* relays and executors, in all databases */
	bool starved; /* there is no launcher, or work here has long waited for a process slot */
} Census;

/* If there is no launcher, this gives one some seconds to start. */
extern Census census_take(void);

#endif
