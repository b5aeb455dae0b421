/*
 * rabbitmq_dial.h
 *		A connection to RabbitMQ, up to where AMQP begins.
 */
#ifndef OUTBOX_SAGA_RABBITMQ_DIAL_H
#define OUTBOX_SAGA_RABBITMQ_DIAL_H

/* The headers moved in 0.12. */
#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/ssl_socket.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#endif

#include "destination/driver.h"

/* The longest "short string" of AMQP. */
#define RABBITMQ_MAX_NAME 255

typedef struct Target
{
	struct amqp_connection_info url; /* points into url_space */
	char url_space[2048];
	const char *exchange;
	int heartbeat;
	const char *ca_cert; /* PEM text, or NULL */
	const char *client_cert;
	const char *client_key;
} Target;

/* As a driver's check(). */
extern const char *rabbitmq_read_target(const Setting *settings, Target *target, char *error);

/* Blocks.  Returns NULL after a complaint. */
extern amqp_connection_state_t rabbitmq_dial(Port *port, Target *target);

#endif
