/*
 * topics.h
 *		Matching topics against a comma-separated list of patterns.
 */
#ifndef OUTBOX_SAGA_TOPICS_H
#define OUTBOX_SAGA_TOPICS_H

#include "common/slice.h"

typedef struct Topics
{
	int count;
	Slice patterns[FLEXIBLE_ARRAY_MEMBER];
} Topics;

/* Raises if the list is malformed.  The result is one allocation, with its own copy of the text. */
extern Topics *topics_compile(Slice list);
extern bool topics_match(const Topics *topics, Slice topic);

#endif
