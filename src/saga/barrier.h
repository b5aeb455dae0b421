/*
 * barrier.h
 *		A participant's memory of the commands that it has answered.
 */
#ifndef OUTBOX_SAGA_BARRIER_H
#define OUTBOX_SAGA_BARRIER_H

#include "saga/barrier_command.h"

/*
 * Returns the reply, or NULL if the command is to run: then record it, or roll
 * back.  Either way, other commands of its step wait for this transaction.
 */
extern Jsonb *barrier_admit(const BarrierCommand *command);
extern void barrier_record(const BarrierCommand *command, bool ok, Jsonb *reply);

#endif
