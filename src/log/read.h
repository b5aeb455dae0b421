/*
 * read.h
 *		Handing messages to SQL.
 */
#ifndef OUTBOX_SAGA_READ_H
#define OUTBOX_SAGA_READ_H

#include "fmgr.h"

#include "log/message.h"

/*
 * Add a row to the result of a function that has called InitMaterializedSRF().
 * It has the columns of outbox.message, perhaps with json for jsonb.
 */
extern void read_emit(FunctionCallInfo fcinfo, const Message *message);

/* Argument n, called "max": how many messages the caller wants at most. */
extern int read_max_argument(FunctionCallInfo fcinfo, int n);

#endif
