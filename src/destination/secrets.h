/*
 * secrets.h
 *		${name}: the content of a file in outbox_saga.secrets_directory.
 */
#ifndef OUTBOX_SAGA_SECRETS_H
#define OUTBOX_SAGA_SECRETS_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "common/slice.h"

/* The files that were read for one purpose.  Start with zeroes. */
typedef struct Secrets
{
	JsonbContainer *options; /* of the destination, which say who declared it */
	bool dry_run;			 /* check the references, but take every file to hold "x" */
	bool used;				 /* there was a reference */
	List *files;
} Secrets;

static inline bool
secrets_is_reference(const char *at)
{
	return at[0] == '$' && at[1] == '{';
}

/*
 * Step over the reference at *at, and return the file's content without white
 * space at either end.  "place" says in errors where the reference stands, as
 * in "the URL".  No error shows the content, or the text around the reference.
 */
extern const char *secrets_take(Secrets *secrets, const char **at, const char *place);

/* The text with every reference replaced.  What the files hold is not searched for more. */
extern char *secrets_expand(Secrets *secrets, const char *source, const char *place);

/* Append what the files held, each on a new line. */
extern void secrets_write_all(const Secrets *secrets, StringInfo out);

/* Read the files again.  Raises if one can no longer be read. */
extern bool secrets_have_changed(const Secrets *secrets);

#endif
