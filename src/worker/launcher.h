/*
 * launcher.h
 *		The one process per cluster that starts all the others.
 */
#ifndef OUTBOX_SAGA_LAUNCHER_H
#define OUTBOX_SAGA_LAUNCHER_H

extern void launcher_init(void);

#endif
