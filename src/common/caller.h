/*
 * caller.h
 *		On whose behalf our SECURITY DEFINER functions work.
 */
#ifndef OUTBOX_SAGA_CALLER_H
#define OUTBOX_SAGA_CALLER_H

/* The role that called the extension.  Raises outside a function that noted it. */
extern Oid caller_role(void);

/* An error context callback, for while the caller's statement may spell out a secret. */
extern void caller_keep_statement_out_of_log(void *arg);

#endif
