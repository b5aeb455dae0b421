/*
 * maintain.h
 *		Having the relay do every module's housekeeping.
 */
#ifndef OUTBOX_SAGA_MAINTAIN_H
#define OUTBOX_SAGA_MAINTAIN_H

extern void maintain_init(void);

#endif
