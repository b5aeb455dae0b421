/*
 * error.h
 *		Taking over an error that was caught.
 */
#ifndef OUTBOX_SAGA_ERROR_H
#define OUTBOX_SAGA_ERROR_H

/*
 * For PG_CATCH(): switch to "context", and move the error there.  Whatever the
 * failed code has acquired is still the caller's to release.
 */
static inline ErrorData *
error_catch(MemoryContext context)
{
	ErrorData *error;

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	return error;
}

#endif
