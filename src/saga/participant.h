/*
 * participant.h
 *		From a participant's answer to its saga's mailbox.
 */
#ifndef OUTBOX_SAGA_PARTICIPANT_H
#define OUTBOX_SAGA_PARTICIPANT_H

extern void participant_init(void);

#endif
