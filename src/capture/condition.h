/*
 * condition.h
 *		Conditions on rows, which users give as SQL text.
 */
#ifndef OUTBOX_SAGA_CONDITION_H
#define OUTBOX_SAGA_CONDITION_H

#include "capture/triggers.h"

/* Raises unless the text is one expression, and nothing more. */
extern Node *condition_parse(const char *text, const char *argument);

/* Keep the text in the WHEN clause of a row trigger.  Names are looked up as the current user. */
extern void condition_attach(OurTrigger *trigger, Relation rel, const char *text);

/* In a trigger's function: does the row meet the condition?  If that raises, warn and say yes. */
extern bool condition_holds(FunctionCallInfo fcinfo);

#endif
