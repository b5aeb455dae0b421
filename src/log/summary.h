/*
 * summary.h
 *		Ruling out spans of the log, so that a search need not read them.
 */
#ifndef OUTBOX_SAGA_SUMMARY_H
#define OUTBOX_SAGA_SUMMARY_H

#include "nodes/pg_list.h"
#include "utils/snapshot.h"

#include "log/topics.h"

/* A list of one term: a message's id, event id, correlation id, key, address or topic. */
extern List *summary_term(Slice value);

/* Terms of which a message has at least one if its topic matches; NIL if there are none such. */
extern List *summary_terms_of_topics(const Topics *topics);

/*
 * Move a position over the spans in which no message has any of the terms, but not
 * past the limit.  Nothing can be ruled out from the result up to *through.
 */
extern int64 summary_skip(List *terms, Snapshot snapshot, int64 position, int64 limit,
						  int64 *through);

#endif
