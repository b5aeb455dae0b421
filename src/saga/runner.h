/*
 * runner.h
 *		Feeding the executors with the sagas that are due.
 */
#ifndef OUTBOX_SAGA_RUNNER_H
#define OUTBOX_SAGA_RUNNER_H

extern void runner_init(void);

#endif
