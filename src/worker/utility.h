/*
 * utility.h
 *		Utility statements that concern the workers.
 */
#ifndef OUTBOX_SAGA_UTILITY_H
#define OUTBOX_SAGA_UTILITY_H

extern void utility_init(void);

#endif
