/*
 * slice.h
 *		A run of bytes that somebody else owns, with no terminator.
 */
#ifndef OUTBOX_SAGA_SLICE_H
#define OUTBOX_SAGA_SLICE_H

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

#include "compat.h"

typedef struct Slice
{
	const char *data; /* NULL stands for SQL's NULL */
	int len;
} Slice;

static inline Slice
slice_of_cstring(const char *string)
{
	return (Slice) {string, string ? (int) strlen(string) : 0};
}

/* The text must be detoasted already; a short header is fine. */
static inline Slice
slice_of_text(const text *value)
{
	return (Slice) {VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value)};
}

static inline Slice
slice_of_buffer(const StringInfoData *buffer)
{
	return (Slice) {buffer->data, buffer->len};
}

static inline Datum
slice_to_text(Slice slice)
{
	return PointerGetDatum(cstring_to_text_with_len(slice.data, slice.len));
}

static inline char *
slice_to_cstring(Slice slice)
{
	return pnstrdup(slice.data, slice.len);
}

static inline bool
slice_equals(Slice a, Slice b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool
slice_is(Slice slice, const char *string)
{
	return slice_equals(slice, slice_of_cstring(string));
}

static inline bool
slice_is_in_any_case(Slice slice, const char *string)
{
	return slice.len == (int) strlen(string) && pg_strncasecmp(slice.data, string, slice.len) == 0;
}

static inline bool
slice_contains(Slice slice, Slice part)
{
	return part.len == 0 || memmem(slice.data, slice.len, part.data, part.len) != NULL;
}

/* The arguments of "%.*s" for as much as an error should quote. */
#define slice_excerpt(slice) pg_mbcliplen((slice).data, (slice).len, 60), (slice).data

/* The bytes that a client in UTF-8 has sent for this text.  Needs a transaction. */
static inline Slice
slice_as_utf8(Slice slice)
{
	const char *converted = GetDatabaseEncoding() == PG_SQL_ASCII
								? slice.data
								: pg_server_to_any(slice.data, slice.len, PG_UTF8);

	return converted == slice.data ? slice : slice_of_cstring(converted);
}

/* Without ASCII white space at either end. */
static inline Slice
slice_trim(Slice slice)
{
	while (slice.len > 0 && scanner_isspace(slice.data[slice.len - 1]))
		slice.len--;
	while (slice.len > 0 && scanner_isspace(slice.data[0]))
		slice = (Slice) {slice.data + 1, slice.len - 1};
	return slice;
}

static inline void
slice_append(StringInfo out, Slice slice)
{
	if (slice.len > 0)
		appendBinaryStringInfo(out, slice.data, slice.len);
}

/* Raises if it is not base64. */
static inline Slice
slice_decode_base64(Slice encoded)
{
	return slice_of_text(DatumGetByteaPP(
		DirectFunctionCall2(binary_decode, slice_to_text(encoded), CStringGetTextDatum("base64"))));
}

#endif
