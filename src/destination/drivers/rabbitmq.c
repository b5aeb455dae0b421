/*
 * rabbitmq.c
 *		The driver for RabbitMQ, on rabbitmq-c.  See driver.h.
 *
 * Records are published as persistent and mandatory, on one channel with confirms.
 * What no queue takes is returned and then confirmed all the same, so a return
 * must be matched to its record: by a header, since a return has no number.
 */
#include "postgres.h"

#include <poll.h>

#include "fmgr.h"

#include "destination/drivers/rabbitmq_dial.h"

PG_MODULE_MAGIC;

#define CHANNEL 1
#define NUMBER_HEADER "x-outbox-publish"
#define ROUTE_TOO_LONG "the routing key is longer than 255 bytes"

/* Records beyond so many unconfirmed ones wait. */
#define MAX_UNCONFIRMED 4096

/* Answers are read after so many records, lest both sides wait to write. */
#define BURST 128

/* A message's properties must fit in one frame.  These bound what encoding adds. */
#define HEADER_OVERHEAD 8
#define PROPERTIES_OVERHEAD 1024

typedef struct Publisher
{
	Port *port;
	Target target;
	amqp_connection_state_t connection;
	bool is_usable; /* for a polite goodbye */
	Record *waiting;

	/* RabbitMQ numbers what is published from 1. */
	uint64 oldest;
	uint64 next;
	Record *unconfirmed[MAX_UNCONFIRMED];
} Publisher;

static amqp_bytes_t
bytes_of(Slice slice)
{
	return (amqp_bytes_t){slice.len, unconstify(char *, slice.data)};
}

static amqp_table_entry_t
text_entry(const char *name, Slice value)
{
	return (amqp_table_entry_t){amqp_cstring_bytes(name),
								{AMQP_FIELD_KIND_UTF8, {.bytes = bytes_of(value)}}};
}

static bool
is_ok(Publisher *publisher, const char *phase, int status)
{
	if (status != AMQP_STATUS_OK)
	{
		publisher->port->complain(publisher->port, "%s: %s", phase, amqp_error_string2(status));
		publisher->is_usable = false;
	}
	return status == AMQP_STATUS_OK;
}

static void
explain_close(Publisher *publisher, const char *phase, amqp_method_t method, char *error)
{
	amqp_bytes_t text = amqp_cstring_bytes("unexpected answer");

	if (method.id == AMQP_CHANNEL_CLOSE_METHOD)
		text = ((amqp_channel_close_t *) method.decoded)->reply_text;
	else
		publisher->is_usable = false;
	if (method.id == AMQP_CONNECTION_CLOSE_METHOD)
		text = ((amqp_connection_close_t *) method.decoded)->reply_text;
	snprintf(error, DRIVER_ERROR_BYTES, "%s: %.*s", phase, (int) text.len, (char *) text.bytes);
	publisher->port->complain(publisher->port, "%s", error);
}

static bool
was_granted(Publisher *publisher, amqp_rpc_reply_t reply)
{
	char error[DRIVER_ERROR_BYTES];

	if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION)
		explain_close(publisher, "login", reply.reply, error);
	else if (reply.reply_type != AMQP_RESPONSE_NORMAL)
		(void) is_ok(publisher, "login", reply.library_error);
	return reply.reply_type == AMQP_RESPONSE_NORMAL;
}

static bool
log_in(Publisher *publisher)
{
	amqp_connection_state_t connection = publisher->connection;
	const Target *target = &publisher->target;
	int timeout_ms = publisher->port->timeout_ms;
	struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
	amqp_table_entry_t blocked = {amqp_cstring_bytes("connection.blocked"),
								  {AMQP_FIELD_KIND_BOOLEAN, {.boolean = true}}};
	amqp_table_entry_t properties[] = {
		text_entry("connection_name", slice_of_cstring("outbox_saga")),
		{amqp_cstring_bytes("capabilities"), {AMQP_FIELD_KIND_TABLE, {.table = {1, &blocked}}}},
	};

	publisher->port->complain(publisher->port, "login: no answer");
	if (!is_ok(publisher, "login", amqp_set_handshake_timeout(connection, &timeout)) ||
		!is_ok(publisher, "login", amqp_set_rpc_timeout(connection, &timeout)) ||
		!was_granted(publisher,
					 amqp_login_with_properties(
						 connection, target->url.vhost, CHANNEL, AMQP_DEFAULT_FRAME_SIZE,
						 target->heartbeat, &(amqp_table_t){lengthof(properties), properties},
						 AMQP_SASL_METHOD_PLAIN, target->url.user, target->url.password)))
		return false;

	if (amqp_channel_open(connection, CHANNEL))
		amqp_confirm_select(connection, CHANNEL);
	if (!was_granted(publisher, amqp_get_rpc_reply(connection)))
		return false;
	publisher->port->complain(publisher->port, "%s", "");
	return publisher->is_usable = true;
}

/* The library would notice only halfway through the message. */
static const char *
find_fault(Publisher *publisher, const Record *record)
{
	Size size = PROPERTIES_OVERHEAD;

	if (strlen(record->route) > RABBITMQ_MAX_NAME)
		return ROUTE_TOO_LONG;
	if (record->content_type.len > RABBITMQ_MAX_NAME)
		return "the content type is longer than 255 bytes";
	for (int i = 0; i < record->nheaders; i++)
	{
		if (strlen(record->headers[i].name) > RABBITMQ_MAX_NAME)
			return "an attribute's name is too long for AMQP";
		size += HEADER_OVERHEAD + strlen(record->headers[i].name) + record->headers[i].value.len;
	}
	if (record->nheaders > 0 && size > (Size) amqp_get_frame_max(publisher->connection))
		return "the attributes are too large for a frame of AMQP";
	return NULL;
}

static bool
publish(Publisher *publisher, Record *record)
{
	const char *fault = find_fault(publisher, record);
	amqp_table_entry_t *headers;
	amqp_basic_properties_t properties = {
		._flags = AMQP_BASIC_CONTENT_TYPE_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG |
				  AMQP_BASIC_HEADERS_FLAG |
				  (record->id.len <= RABBITMQ_MAX_NAME ? AMQP_BASIC_MESSAGE_ID_FLAG : 0) |
				  (record->type.len <= RABBITMQ_MAX_NAME ? AMQP_BASIC_TYPE_FLAG : 0),
		.content_type = bytes_of(record->content_type),
		.delivery_mode = AMQP_DELIVERY_PERSISTENT,
		.message_id = bytes_of(record->id),
		.type = bytes_of(record->type),
	};
	int status;

	if (fault)
	{
		publisher->port->report(publisher->port, record, VERDICT_REFUSED, fault);
		return true;
	}
	if ((headers = malloc((record->nheaders + 1) * sizeof(*headers))) == NULL)
		return is_ok(publisher, "publish", AMQP_STATUS_NO_MEMORY);
	for (int i = 0; i < record->nheaders; i++)
		headers[i] = text_entry(record->headers[i].name, record->headers[i].value);
	headers[record->nheaders] = (amqp_table_entry_t){
		amqp_cstring_bytes(NUMBER_HEADER), {AMQP_FIELD_KIND_I64, {.i64 = (int64) publisher->next}}};
	properties.headers = (amqp_table_t){record->nheaders + 1, headers};

	publisher->unconfirmed[publisher->next++ % MAX_UNCONFIRMED] = record;
	status = amqp_basic_publish(
		publisher->connection, CHANNEL, amqp_cstring_bytes(publisher->target.exchange),
		amqp_cstring_bytes(record->route), true, false, &properties, bytes_of(record->body));
	free(headers);
	return is_ok(publisher, "connection lost", status);
}

/* The first verdict on a record counts. */
static void
settle(Publisher *publisher, uint64 number, bool and_earlier, Verdict verdict, const char *reason)
{
	char error[DRIVER_ERROR_BYTES];

	for (uint64 n = and_earlier ? publisher->oldest : Max(number, publisher->oldest);
		 n <= number && n < publisher->next; n++)
	{
		Record *record = publisher->unconfirmed[n % MAX_UNCONFIRMED];

		if (record == NULL)
			continue;
		publisher->unconfirmed[n % MAX_UNCONFIRMED] = NULL;
		if (reason)
			snprintf(error, sizeof(error), "routing key \"%s\": %s", record->route, reason);
		publisher->port->report(publisher->port, record, verdict, reason ? error : NULL);
	}
	while (publisher->oldest < publisher->next &&
		   publisher->unconfirmed[publisher->oldest % MAX_UNCONFIRMED] == NULL)
		publisher->oldest++;
}

/* Only a returned message brings us properties.  One that we cannot place must not be confirmed. */
static bool
take_returned(Publisher *publisher, const amqp_basic_properties_t *properties)
{
	int count = properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers.num_entries : 0;

	for (int i = 0; i < count; i++)
	{
		const amqp_table_entry_t *header = &properties->headers.entries[i];

		if (slice_is((Slice){header->key.bytes, (int) header->key.len}, NUMBER_HEADER) &&
			header->value.kind == AMQP_FIELD_KIND_I64)
		{
			settle(publisher, header->value.value.i64, false, VERDICT_REFUSED,
				   "unroutable: no queue is bound for it");
			return true;
		}
	}
	return is_ok(publisher, "publish", AMQP_STATUS_BAD_AMQP_DATA);
}

/* A missing exchange, or no right to write to it, is no message's fault.  A size or a topic is. */
static void
take_close(Publisher *publisher, amqp_method_t method)
{
	bool is_channel = method.id == AMQP_CHANNEL_CLOSE_METHOD;
	char error[DRIVER_ERROR_BYTES];

	explain_close(publisher, is_channel ? "publish" : "connection lost", method, error);
	if (is_channel &&
		(((amqp_channel_close_t *) method.decoded)->reply_code == AMQP_PRECONDITION_FAILED ||
		 strstr(error, "access to topic")))
		settle(publisher, publisher->next, true, VERDICT_SUSPECT, error);
}

static bool
take_method(Publisher *publisher, amqp_method_t method)
{
	const amqp_basic_ack_t *ack = method.decoded;
	const amqp_basic_nack_t *nack = method.decoded;
	const amqp_connection_blocked_t *blocked = method.decoded;

	switch (method.id)
	{
		case AMQP_BASIC_ACK_METHOD:
			settle(publisher, ack->delivery_tag, ack->multiple, VERDICT_ACCEPTED, NULL);
			return true;
		case AMQP_BASIC_NACK_METHOD:
			settle(publisher, nack->delivery_tag, nack->multiple, VERDICT_REFUSED,
				   "rejected: a queue is full or has failed");
			return true;
		case AMQP_BASIC_RETURN_METHOD:
			return true;
		case AMQP_CONNECTION_BLOCKED_METHOD:
			publisher->port->complain(publisher->port, "the broker blocks publishers: %.*s",
									  (int) blocked->reason.len, (char *) blocked->reason.bytes);
			return true;
		case AMQP_CONNECTION_UNBLOCKED_METHOD:
			publisher->port->complain(publisher->port, "%s", "");
			return true;
		default:
			take_close(publisher, method);
			return false;
	}
}

/* Takes what has come, and sends a heartbeat if one is due. */
static bool
take_frames(Publisher *publisher)
{
	for (;;)
	{
		amqp_frame_t frame;
		int status;

		amqp_maybe_release_buffers(publisher->connection);
		status =
			amqp_simple_wait_frame_noblock(publisher->connection, &frame, &(struct timeval){0});
		if (status == AMQP_STATUS_TIMEOUT)
			return true;
		if (!is_ok(publisher, "connection lost", status) ||
			(frame.frame_type == AMQP_FRAME_METHOD &&
			 !take_method(publisher, frame.payload.method)) ||
			(frame.frame_type == AMQP_FRAME_HEADER &&
			 frame.payload.properties.class_id == AMQP_BASIC_CLASS &&
			 !take_returned(publisher, frame.payload.properties.decoded)))
			return false;
	}
}

static bool
can_publish(const Publisher *publisher)
{
	return publisher->waiting && publisher->next - publisher->oldest < MAX_UNCONFIRMED;
}

static void
serve(Publisher *publisher)
{
	Port *port = publisher->port;
	struct pollfd sockets[] = {{amqp_get_sockfd(publisher->connection), POLLIN, 0},
							   {port->bell, POLLIN, 0}};
	int tick_ms = Max(amqp_get_heartbeat(publisher->connection), 1) * 1000 / 4;

	while (publisher->waiting || port->take(port, &publisher->waiting))
	{
		for (int i = 0; i < BURST && can_publish(publisher); i++)
		{
			Record *record = publisher->waiting;

			publisher->waiting = record->next;
			if (!publish(publisher, record))
				return;
		}
		if (!take_frames(publisher))
			return;
		port->flush(port);

		/* While records wait, we hear of a hang-up through the guarded socket. */
		if (!can_publish(publisher))
			(void) poll(sockets, publisher->waiting ? 1 : 2, tick_ms);
	}
}

static void
rabbitmq_run(Port *port)
{
	Publisher publisher = {.port = port, .oldest = 1, .next = 1};
	char error[DRIVER_ERROR_BYTES];

	if (rabbitmq_read_target(port->settings, &publisher.target, error) != NULL)
		port->complain(port, "%s", error);
	else if ((publisher.connection = rabbitmq_dial(port, &publisher.target)) != NULL)
	{
		port->guard(port, amqp_get_sockfd(publisher.connection));
		if (log_in(&publisher))
			serve(&publisher);
		port->end(port);
		if (publisher.is_usable)
			amqp_connection_close(publisher.connection, AMQP_REPLY_SUCCESS);
		amqp_destroy_connection(publisher.connection);
	}
}

static const char *
rabbitmq_check(const Setting *settings, const char *route, char error[DRIVER_ERROR_BYTES])
{
	Target target;

	if (strlen(route) > RABBITMQ_MAX_NAME)
	{
		strlcpy(error, ROUTE_TOO_LONG, DRIVER_ERROR_BYTES);
		return "Use a shorter one.";
	}
	return rabbitmq_read_target(settings, &target, error);
}

const Driver *
outbox_driver(void)
{
	static const Driver driver = {OUTBOX_SAGA_VERSION, rabbitmq_check, rabbitmq_run};

	return &driver;
}
