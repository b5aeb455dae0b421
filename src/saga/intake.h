/*
 * intake.h
 *		Acting on a saga's mail, and on locks that have come free.
 */
#ifndef OUTBOX_SAGA_INTAKE_H
#define OUTBOX_SAGA_INTAKE_H

#include "saga/mail.h"
#include "saga/outcome.h"

/* For a locked instance.  True if it has changed in memory, and so is to be written. */
extern bool intake_run(Instance *instance, TimestampTz now);

/* outcome_apply(), followed by the signal that has come early for a step that now waits. */
extern void intake_after_move(Instance *instance, const Outcome *outcome, TimestampTz now);

/* Is it a reply or a signal that a step is waiting for now? */
extern bool intake_would_move(const Instance *instance, const Mail *mail);

/*
 * If "earlier", the mail of the same kind and subject that is ahead of it, is
 * acted on first, will this mail still have an effect?
 */
extern bool intake_would_take(const Instance *instance, const Mail *mail, List *earlier);

#endif
