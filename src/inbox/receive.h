/*
 * receive.h
 *		Taking events in.
 */
#ifndef OUTBOX_SAGA_RECEIVE_H
#define OUTBOX_SAGA_RECEIVE_H

#include "log/message.h"

/*
 * If set, it takes each new event of type "saga.reply" that has a "sagatoken", in
 * place of the log.  It runs in the receiver's transaction, as the receiver's
 * role.  The token is that attribute's text, and is whatever the sender chose.
 */
extern void (*receive_reply_hook)(const Message *reply, Slice token);

#endif
