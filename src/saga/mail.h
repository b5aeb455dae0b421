/*
 * mail.h
 *		The rows of saga.mail: what a saga has been told, and has yet to act on.
 */
#ifndef OUTBOX_SAGA_MAIL_H
#define OUTBOX_SAGA_MAIL_H

#include "utils/jsonb.h"

#include "saga/instance.h"

/* The letters are stored. */
typedef enum MailKind
{
	MAIL_REPLY = 'r',
	MAIL_FAULT = 'f',
	MAIL_SIGNAL = 's',
	MAIL_CANCEL = 'c',
} MailKind;

typedef struct Mail
{
	MailKind kind;
	const char *subject; /* a command's number, a signal's name, or "" */
	bool ok;
	Jsonb *data;	   /* or NULL */
	const char *note;  /* or NULL */
	const char *actor; /* or NULL */

	/* Filled in when it is read. */
	TimestampTz posted_at;
	ItemPointerData row;
} Mail;

/* Also reminds the instance. */
extern void mail_append(const Instance *instance, const Mail *mail);

/* Is an open transaction, not ours, adding or removing mail of this kind and subject? */
extern bool mail_is_in_transit(const pg_uuid_t *id, const Mail *like);

/* The mail of this kind and subject, or all of it if "like" is NULL; the oldest first. */
extern List *mail_read(const pg_uuid_t *id, const Mail *like, Snapshot snapshot, int limit);

/* For the holder of the instance's lock. */
extern void mail_remove(Mail *mail);

/* For an instance that is gone. */
extern void mail_discard(const pg_uuid_t *id);

/* How often this process has appended. */
extern uint64 mail_appended;

#endif
