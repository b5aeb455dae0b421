/*
 * echo.h
 *		Recognizing this database's own messages when another forwards them back.
 */
#ifndef OUTBOX_SAGA_ECHO_H
#define OUTBOX_SAGA_ECHO_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "log/message.h"

/* Does an event, which was read as this message, say that it is ours and has been forwarded? */
extern bool echo_is_suspect(JsonbValue *event, const Message *message);

/*
 * "suspects" are indexes into "messages".  Clear is_new[] for those that were
 * published here, and return how many that changed.
 */
extern int echo_drop(List *messages, List *suspects, bool *is_new);

#endif
