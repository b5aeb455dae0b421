/*
 * broker_record.h
 *		A message as a broker's record.
 */
#ifndef OUTBOX_SAGA_BROKER_RECORD_H
#define OUTBOX_SAGA_BROKER_RECORD_H

#include "destination/driver.h"
#include "destination/format.h"

/*
 * In the binary format, each attribute is a header whose name has the prefix.
 * Returns a block from malloc().  Raises if the message has no such form.
 */
extern Record *broker_record_create(const Message *message, const char *route, Format format,
									const char *prefix);

#endif
