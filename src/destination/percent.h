/*
 * percent.h
 *		Percent-encoding, of which each part of a request wants its own.
 */
#ifndef OUTBOX_SAGA_PERCENT_H
#define OUTBOX_SAGA_PERCENT_H

#include "common/slice.h"

/* What is encoded.  Control characters and all beyond ASCII always are. */
typedef enum PercentSet
{
	PERCENT_HEADER,		 /* nothing else */
	PERCENT_URL,		 /* also spaces: the text has a URL's own punctuation */
	PERCENT_CLOUDEVENTS, /* also '"' and '%', for a ce- header */
	PERCENT_COMPONENT,	 /* all but letters, digits and "-._~" */
} PercentSet;

extern void percent_encode(StringInfo out, Slice bytes, PercentSet set);
extern void percent_decode(StringInfo out, Slice encoded);

#endif
