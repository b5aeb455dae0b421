/*
 * mailbox.h
 *		What the outside world has to tell a saga.
 *
 * Posting only appends, in the caller's transaction.  It runs no user code,
 * waits for nobody, and raises for no token, however malformed.  An executor is
 * woken when the transaction ends.
 */
#ifndef OUTBOX_SAGA_MAILBOX_H
#define OUTBOX_SAGA_MAILBOX_H

#include "utils/jsonb.h"

#include "common/slice.h"
#include "saga/mail.h"

/*
 * The answer to a command: a success with its result, or a refusal with its
 * reason.  "data" may be NULL.  False if the token is unknown, or the command
 * is answered or given up already; then the reply only goes into the history.
 */
extern bool mailbox_post_reply(Slice token, bool ok, Jsonb *data);

/*
 * What came of delivering a command: a reply, or a fault for the history.  The
 * token must be from the command in the log, since it is not checked.
 */
extern void mailbox_post_answer(Slice own_token, Mail mail);

#endif
