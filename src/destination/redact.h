/*
 * redact.h
 *		Quoting what a receiver said, without the secrets that it may echo.
 */
#ifndef OUTBOX_SAGA_REDACT_H
#define OUTBOX_SAGA_REDACT_H

#include "common/slice.h"

/*
 * Write any bytes as one line that is valid in the database's encoding, masking
 * the words that "sensitive" has too.  "is_cut" says that more bytes followed.
 */
extern void redact_write(StringInfo out, Slice said, bool is_cut, Slice sensitive);

#endif
