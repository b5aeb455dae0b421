/*
 * format.h
 *		Messages as the body and headers of an HTTP request.
 */
#ifndef OUTBOX_SAGA_FORMAT_H
#define OUTBOX_SAGA_FORMAT_H

#include <curl/curl.h>

#include "destination/destination.h"

typedef enum Format
{
	FORMAT_STRUCTURED,
	FORMAT_BINARY,
	FORMAT_FORM,
	FORMAT_BATCH,
} Format;

/* UTF-8, in pieces so that a large payload need not be copied.  It may point into a message. */
typedef struct Body
{
	int count;
	Slice pieces[3];
} Body;

extern Format format_choose(const char *name, int batch_size);

/* Does this format put the event's attributes in ce- headers? */
static inline bool
format_has_headers(Format format)
{
	return format == FORMAT_BINARY || format == FORMAT_FORM;
}

/* These raise if a message has no such form. */
extern Body format_body(Format format, const Shipment *shipment);
extern Slice format_content_type(Format format, const Message *message);
extern void format_add_attributes(struct curl_slist **headers, Format format,
								  const Message *message);

/* The same attributes as UTF-8 text, which lasts as the memory context does. */
typedef void (*AttributeVisitor)(void *arg, Slice name, Slice value);
extern void format_visit_attributes(Format format, const Message *message, AttributeVisitor visit,
									void *arg);

/* What a receiver may tell repeats by: ID_TEXT_LEN characters, with no terminator. */
extern void format_identify(const Shipment *shipment, char *out);

/* Put a copy of a line in front, in the current memory context.  The rest is not changed. */
extern void format_add_header(struct curl_slist **headers, const char *name, Slice value);

#endif
