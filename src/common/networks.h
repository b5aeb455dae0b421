/*
 * networks.h
 *		The addresses that destinations may not connect to.
 */
#ifndef OUTBOX_SAGA_NETWORKS_H
#define OUTBOX_SAGA_NETWORKS_H

#include <sys/socket.h>

#include "utils/guc.h"

/* The hooks of outbox_saga.denied_networks. */
extern bool networks_check_setting(char **value, void **extra, GucSource source);
extern void networks_assign_setting(const char *value, void *extra);

/* These neither raise nor allocate, so a library's callback or thread may use them. */
extern bool networks_deny(const struct sockaddr *address);
extern bool networks_deny_text(const char *address);

#endif
