/*
 * halt.h
 *		Whether the workers of this database are to hold still.
 */
#ifndef OUTBOX_SAGA_HALT_H
#define OUTBOX_SAGA_HALT_H

typedef enum Halt
{
	HALT_NONE,
	HALT_PAUSED, /* by outbox.pause_all(): deliver nothing, run nothing */
	HALT_COPY,	 /* and do not touch the log either, which may be half loaded */
} Halt;

/* Cheap enough for every transaction. */
extern Halt halt_state(void);

#endif
