/*
 * kafka.c
 *		The driver for Apache Kafka, on librdkafka.  See driver.h.
 *
 * The producer is idempotent and gapless: it retries in order for as long as it
 * lives, and stops for good when a broker refuses a batch.  So no record is ever
 * skipped.  Only the relay has a timeout, and hangs up when that is over.
 */
#include "postgres.h"

#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

#include <librdkafka/rdkafka.h>

#include "fmgr.h"

#include "destination/driver.h"

PG_MODULE_MAGIC;

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define MAX_TOPIC_BYTES 249

/* After a refusal, requests in flight get this long to be answered, which spares duplicates. */
#define LAST_ANSWERS_MS 500

/* Before this version, SCRAM sends a wrong nonce, which looks like a wrong password. */
#define SCRAM_MENDED_IN 0x02060100

static const Setting defaults[] = {
	/* The promises rest on these. */
	{"enable.idempotence", "true"},
	{"enable.gapless.guarantee", "true"},
	{"acks", "all"},
	{"message.timeout.ms", "0"},
	{"queue.buffering.max.messages", "10000000"}, /* the relay has its own limits */
	{"log_level", "0"},

	/* These may be changed. */
	{"client.id", "outbox_saga"},
	{"partitioner", "murmur2_random"}, /* as the Java client */
	{"linger.ms", "0"},
	{"socket.nagle.disable", "true"},
	{"socket.keepalive.enable", "true"},
	{"topic.metadata.propagation.max.ms", "3000"},
	{"ssl.endpoint.identification.algorithm", "https"},
	{"sasl.mechanisms", "PLAIN"}, /* not GSSAPI, which runs kinit and uses the server's tickets */
};

/* A list of what is safe, since a newer librdkafka may have new ways to open files. */
static const char *const allowed[] = {
	"allow.auto.create.topics",
	"batch.num.messages",
	"batch.size",
	"broker.address.family",
	"broker.address.ttl",
	"client.dns.lookup",
	"client.id",
	"client.rack",
	"compression.codec",
	"compression.level",
	"compression.type",
	"connections.max.idle.ms",
	"enable.ssl.certificate.verification",
	"linger.ms",
	"message.max.bytes",
	"metadata.max.age.ms",
	"partitioner",
	"queue.buffering.max.ms",
	"reconnect.backoff.max.ms",
	"reconnect.backoff.ms",
	"request.timeout.ms",
	"retry.backoff.ms",
	"sasl.mechanism",
	"sasl.mechanisms",
	"sasl.password",
	"sasl.username",
	"security.protocol",
	"socket.connection.setup.timeout.ms",
	"socket.keepalive.enable",
	"socket.nagle.disable",
	"socket.receive.buffer.bytes",
	"socket.send.buffer.bytes",
	"socket.timeout.ms",
	"ssl.ca.pem",
	"ssl.certificate.pem",
	"ssl.cipher.suites",
	"ssl.curves.list",
	"ssl.endpoint.identification.algorithm",
	"ssl.key.password",
	"ssl.key.pem",
	"ssl.sigalgs.list",
	"sticky.partitioning.linger.ms",
	"topic.metadata.propagation.max.ms",
	"topic.metadata.refresh.interval.ms",
	NULL,
};

static const char *const mechanisms[] = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", NULL};

/* Those that keep a key in one partition. */
static const char *const partitioners[] = {
	"murmur2_random", "murmur2", "consistent_random", "consistent", "fnv1a_random", "fnv1a", NULL};

typedef struct Producer
{
	Port *port;
	rd_kafka_t *client;
	bool has_failed;
	bool has_complained;
	atomic_bool was_denied;
} Producer;

static const char *
find_word(const char *const *words, const char *word)
{
	while (*words && pg_strcasecmp(*words, word) != 0)
		words++;
	return *words;
}

static bool
is_topic(const char *name)
{
	size_t len = strspn(name, NAME_CHARACTERS);

	return len > 0 && len <= MAX_TOPIC_BYTES && name[len] == '\0';
}

/* librdkafka takes anything: no host for localhost, and a port modulo 65536. */
static bool
is_broker_list(const char *list)
{
	int count = 0;

	for (; *(list += strspn(list, ", ")) != '\0'; count++)
	{
		const char *bracket = *list == '[' ? strchr(list, ']') : NULL;
		char *end =
			unconstify(char *, bracket ? bracket + 1 : list + strspn(list, NAME_CHARACTERS));
		bool has_host = end > list;
		long port = *end == ':' ? strtol(end + 1, &end, 10) : 1;

		if (!has_host || port < 1 || port > PG_UINT16_MAX || (*end != ',' && *end != '\0'))
			return false;
		list = end;
	}
	return count > 0;
}

/* These return a hint if they fail. */
static const char *
set_option(rd_kafka_conf_t *conf, Setting option, char *error)
{
	const char *value = option.value;
	const char *hint = "See librdkafka's CONFIGURATION.md.";

	if (strcmp(option.name, "brokers") == 0)
	{
		option.name = "bootstrap.servers";
		hint = "Write them like \"kafka1:9092,kafka2:9092\", with no scheme or password.";
		if (value && !is_broker_list(value))
			value = NULL;
	}
	else if (!find_word(allowed, option.name))
	{
		snprintf(error, DRIVER_ERROR_BYTES, "cannot set the Kafka option \"%s\"", option.name);
		return "It is unknown, or would read a file, load code or weaken delivery.  Give "
			   "certificates as ssl.ca.pem, ssl.certificate.pem and ssl.key.pem.";
	}
	else if (value && strstr(option.name, ".pem") && !strstr(value, "-----BEGIN "))
	{
		snprintf(error, DRIVER_ERROR_BYTES, "\"%s\" is not in PEM format", option.name);
		return DRIVER_PEM_HINT;
	}
	else if (value && strncmp(option.name, "sasl.mechanism", strlen("sasl.mechanism")) == 0)
	{
		value = find_word(mechanisms, value);
		hint = "Use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.";
	}
	else if (value && strcmp(option.name, "partitioner") == 0)
	{
		value = find_word(partitioners, value);
		hint = "Use one that goes by the key, such as murmur2_random or consistent_random.";
	}

	if (option.value == NULL)
		return NULL;
	if (value == NULL && strchr(option.value, '@'))
		snprintf(error, DRIVER_ERROR_BYTES, "invalid value for \"%s\"", option.name);
	else if (value == NULL)
		snprintf(error, DRIVER_ERROR_BYTES, "invalid value \"%s\" for \"%s\"", option.value,
				 option.name);
	else if (rd_kafka_conf_set(conf, option.name, value, error, DRIVER_ERROR_BYTES) ==
			 RD_KAFKA_CONF_OK)
		return NULL;
	return hint;
}

/* Would a password or a certificate be ignored, and the messages go out in the clear? */
static const char *
check_protocol(const Setting *settings, char *error)
{
	const char *protocol = "plaintext";
	bool has_user = false;
	bool has_password = false;

	for (const Setting *option = settings; option->name; option++)
	{
		if (strcmp(option->name, "security.protocol") == 0)
			protocol = option->value;
		has_user |= strcmp(option->name, "sasl.username") == 0;
		has_password |= strcmp(option->name, "sasl.password") == 0;
	}
	if (protocol && pg_strncasecmp(protocol, "sasl_", 5) == 0 && !(has_user && has_password))
	{
		snprintf(error, DRIVER_ERROR_BYTES, "the protocol \"%s\" needs a login", protocol);
		return "Set sasl.username and sasl.password.";
	}
	for (const Setting *option = settings; protocol && option->name; option++)
	{
		if ((strncmp(option->name, "sasl.", 5) == 0 && pg_strncasecmp(protocol, "sasl_", 5) != 0) ||
			(strncmp(option->name, "ssl.", 4) == 0 &&
			 !find_word((const char *const[]){"ssl", "sasl_ssl", NULL}, protocol)))
		{
			snprintf(error, DRIVER_ERROR_BYTES, "\"%s\" has no effect with the protocol \"%s\"",
					 option->name, protocol);
			return "Set security.protocol to ssl, sasl_ssl or sasl_plaintext.";
		}
	}
	return NULL;
}

static const char *
configure(rd_kafka_conf_t *conf, const Setting *settings, char *error)
{
	const char *hint = NULL;

	for (size_t i = 0; i < lengthof(defaults); i++)
		if (rd_kafka_conf_set(conf, defaults[i].name, defaults[i].value, error,
							  DRIVER_ERROR_BYTES) != RD_KAFKA_CONF_OK)
			return "Install librdkafka 2.0 or later, with TLS.";
	for (const Setting *option = settings; option->name && hint == NULL; option++)
		hint = set_option(conf, *option, error);
	return hint ? hint : check_protocol(settings, error);
}

static const char *
kafka_check(const Setting *settings, const char *route, char error[DRIVER_ERROR_BYTES])
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	const char *hint = configure(conf, settings, error);

	rd_kafka_conf_destroy(conf);
	if (hint || is_topic(route))
		return hint;
	snprintf(error, DRIVER_ERROR_BYTES, "invalid topic \"%.255s\"", route);
	return "A topic has from 1 to 249 ASCII letters, digits, \".\", \"_\" and \"-\".";
}

/* In librdkafka's threads, for each address of each broker, the advertised ones included. */
static int
connect_unless_denied(int socket, const struct sockaddr *address, int len, const char *id,
					  void *arg)
{
	Producer *producer = arg;

	if (producer->port->is_denied(address))
	{
		producer->was_denied = true;
		return EACCES;
	}
	return connect(socket, address, len) == 0 || errno == EINPROGRESS ? 0 : errno;
}

static void
note_error(rd_kafka_t *client, int code, const char *reason, void *arg)
{
	Producer *producer = arg;
	bool may_be_bug = code == RD_KAFKA_RESP_ERR__AUTHENTICATION && strstr(reason, "SCRAM") &&
					  rd_kafka_version() < SCRAM_MENDED_IN;

	if (producer->was_denied)
		reason = "connect: the address is in outbox_saga.denied_networks";

	/* That all are down says less than why the last one is. */
	if (!producer->has_failed &&
		(code != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || !producer->has_complained))
		producer->port->complain(
			producer->port, "%s%s", reason,
			may_be_bug ? "; with Kafka 4, SCRAM needs librdkafka 2.6.1 or later" : "");
	producer->has_complained = true;
	producer->has_failed |= code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN ||
							code == RD_KAFKA_RESP_ERR__AUTHENTICATION ||
							code == RD_KAFKA_RESP_ERR__FATAL;
}

static void
refuse(Producer *producer, Record *record, Verdict verdict, const char *reason)
{
	char error[DRIVER_ERROR_BYTES];

	snprintf(error, sizeof(error), "topic \"%.255s\": %s", record->route, reason);
	producer->port->report(producer->port, record, verdict, error);
}

static void
note_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *arg)
{
	Producer *producer = arg;
	Record *record = message->_private;

	switch (message->err)
	{
		case RD_KAFKA_RESP_ERR_NO_ERROR:
			if (producer->has_complained && !producer->has_failed)
			{
				producer->port->complain(producer->port, "%s", "");
				producer->has_complained = producer->was_denied = false;
			}
			producer->port->report(producer->port, record, VERDICT_ACCEPTED, NULL);
			break;

		/* If it is the answer to a batch, and not to a request for metadata, the producer stops. */
		case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
		case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
		case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
		case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
		case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
			refuse(producer, record,
				   rd_kafka_fatal_error(client, NULL, 0) ? VERDICT_FATAL : VERDICT_REFUSED,
				   rd_kafka_err2str(message->err));
			break;

		/* A broker refuses a whole batch. */
		case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
		case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
		case RD_KAFKA_RESP_ERR_INVALID_RECORD:
		case RD_KAFKA_RESP_ERR_INVALID_MSG:
		case RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP:
		case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
			refuse(producer, record, VERDICT_SUSPECT, rd_kafka_err2str(message->err));
			producer->has_failed = true;
			break;

		default:
			note_error(client, RD_KAFKA_RESP_ERR__FATAL, rd_kafka_err2str(message->err), producer);
	}
}

static rd_kafka_resp_err_t
produce(Producer *producer, Record *record)
{
	rd_kafka_headers_t *headers;
	rd_kafka_resp_err_t failure;

	if (!is_topic(record->route))
		return RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;

	/* "id" is where Debezium's outbox router puts it. */
	headers = rd_kafka_headers_new(record->nheaders + 2);
	rd_kafka_header_add(headers, "id", -1, record->row_id.data, record->row_id.len);
	rd_kafka_header_add(headers, "content-type", -1, record->content_type.data,
						record->content_type.len);
	for (const Header *header = record->headers; header < record->headers + record->nheaders;
		 header++)
		rd_kafka_header_add(headers, header->name, -1, header->value.data, header->value.len);

	failure =
		rd_kafka_producev(producer->client, RD_KAFKA_V_TOPIC(record->route),
						  RD_KAFKA_V_KEY(record->key.data, record->key.len),
						  RD_KAFKA_V_VALUE(unconstify(char *, record->body.data), record->body.len),
						  RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_OPAQUE(record), RD_KAFKA_V_END);
	if (failure)
		rd_kafka_headers_destroy(headers);
	return failure;
}

static void
produce_all(Producer *producer, Record *record)
{
	rd_kafka_resp_err_t failure = RD_KAFKA_RESP_ERR_NO_ERROR;

	for (Record *next; record; record = next)
	{
		next = record->next;
		if (failure && record->follows)
			producer->port->report(producer->port, record, VERDICT_SKIPPED, NULL);
		else if ((failure = produce(producer, record)) == RD_KAFKA_RESP_ERR__FATAL)
			return; /* note_error() is about to hear why */
		else if (failure == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE)
			refuse(producer, record, VERDICT_REFUSED, "too large for the option message.max.bytes");
		else if (failure)
			refuse(producer, record, VERDICT_REFUSED, rd_kafka_err2str(failure));
	}
}

static void
serve(Producer *producer, int events)
{
	Port *port = producer->port;
	struct pollfd bells[] = {{port->bell, POLLIN, 0}, {events, POLLIN, 0}};
	Record *records;
	char rings[64];

	while (!producer->has_failed && port->take(port, &records))
	{
		produce_all(producer, records);
		(void) recv(events, rings, sizeof(rings), MSG_DONTWAIT);
		rd_kafka_poll(producer->client, 0);
		port->flush(port);
		if (!producer->has_failed)
			(void) poll(bells, lengthof(bells), -1);
	}
	if (rd_kafka_fatal_error(producer->client, NULL, 0))
		rd_kafka_flush(producer->client, LAST_ANSWERS_MS);
}

static void
kafka_run(Port *port)
{
	Producer producer = {.port = port};
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	char error[DRIVER_ERROR_BYTES] = "could not open a socket";
	rd_kafka_queue_t *queue;
	int events[2] = {-1, -1};

	rd_kafka_conf_set_opaque(conf, &producer);
	rd_kafka_conf_set_log_cb(conf, NULL);
	rd_kafka_conf_set_error_cb(conf, note_error);
	rd_kafka_conf_set_dr_msg_cb(conf, note_delivery);
	rd_kafka_conf_set_connect_cb(conf, connect_unless_denied);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, events) != 0 ||
		configure(conf, port->settings, error) != NULL ||
		(producer.client = rd_kafka_new(RD_KAFKA_PRODUCER, conf, error, sizeof(error))) == NULL)
	{
		port->complain(port, "%s", error);
		rd_kafka_conf_destroy(conf);
	}
	else
	{
		queue = rd_kafka_queue_get_main(producer.client);
		rd_kafka_queue_io_event_enable(queue, events[1], "", 1);
		serve(&producer, events[0]);
		port->end(port);

		rd_kafka_purge(producer.client, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
		rd_kafka_poll(producer.client, 0);
		rd_kafka_queue_destroy(queue);
		rd_kafka_destroy(producer.client);
	}
	close(events[0]);
	close(events[1]);
}

const Driver *
outbox_driver(void)
{
	static const Driver driver = {OUTBOX_SAGA_VERSION, kafka_check, kafka_run};

	return &driver;
}
