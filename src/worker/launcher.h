/*
 * launcher.h
 *		The one process per cluster that starts all the others.
 */
#ifndef OUTBOX_SAGA_LAUNCHER_H
#define OUTBOX_SAGA_LAUNCHER_H

extern void launcher_init(void);

/* Ask a worker to leave, so that the caller can start a process. */
extern void launcher_free_slot(void);

#endif
