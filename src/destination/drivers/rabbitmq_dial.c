/*
 * rabbitmq_dial.c
 *		A connection to RabbitMQ, up to where AMQP begins.
 *
 * Left to itself, rabbitmq-c would connect to whatever DNS answers, and it takes
 * certificates only from files.  So it is handed one address at a time, and
 * OpenSSL is told the host's name and the certificates directly.
 */
#include "postgres.h"

#include <netdb.h>

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "destination/drivers/rabbitmq_dial.h"

#define MAX_HEARTBEAT 3600

/* For each address, so that a silent one leaves time for the next. */
#define CONNECT_TIMEOUT_MS 10000

#define URL_HINT                                                                                   \
	"Write it like amqps://user:password@host:5671/vhost, with no query, and with %XX for any of " \
	":@/?#[]% in the password."

static const char *
fail(char *error, const char *message, const char *hint)
{
	strlcpy(error, message, DRIVER_ERROR_BYTES);
	return hint;
}

/* No error quotes it, for the password's sake. */
static const char *
read_url(const char *url, Target *target, char *error)
{
	char *text = target->url_space;
	const char *host = strrchr(url, '@');
	size_t len = strlcpy(text, url, sizeof(target->url_space));

	for (char *c = text; *c && *c != ':'; c++)
		*c = (char) pg_ascii_tolower(*c);
	if (len >= sizeof(target->url_space) || amqp_parse_url(text, &target->url) != AMQP_STATUS_OK)
		return fail(error, "invalid RabbitMQ URL", URL_HINT);

	/* The library would fill in "guest", whom RabbitMQ lets in for being on this machine. */
	if (host == NULL || strchr(strchr(url, ':') + 1, ':') == NULL ||
		strchr(strchr(url, ':') + 1, ':') > host)
		return fail(error, "the RabbitMQ URL lacks a user name or a password", URL_HINT);
	if (target->url.vhost[0] == '\0')
		target->url.vhost = "/";
	if (strlen(target->url.vhost) > RABBITMQ_MAX_NAME)
		return fail(error, "the virtual host is longer than 255 bytes", URL_HINT);
	return NULL;
}

const char *
rabbitmq_read_target(const Setting *settings, Target *target, char *error)
{
	const char *hint;
	int nclient = 0;
	bool has_pem = false;
	bool has_url = false;

	*target = (Target){.exchange = ""};
	for (const Setting *setting = settings; setting->name; setting++)
	{
		const char *name = setting->name;
		const char *value = setting->value;
		const char **pem = strcmp(name, "ca_cert") == 0		  ? &target->ca_cert
						   : strcmp(name, "client_cert") == 0 ? &target->client_cert
						   : strcmp(name, "client_key") == 0  ? &target->client_key
															  : NULL;

		has_pem |= pem != NULL;
		has_url |= strcmp(name, "url") == 0;
		nclient += pem && pem != &target->ca_cert;
		if (value == NULL)
			continue;
		if (pem && !strstr(value, "-----BEGIN "))
		{
			snprintf(error, DRIVER_ERROR_BYTES, "\"%s\" is not in PEM format", name);
			return DRIVER_PEM_HINT;
		}
		if (pem)
			*pem = value;
		else if (strcmp(name, "exchange") == 0)
			target->exchange = value;
		else if (strcmp(name, "heartbeat") == 0)
			target->heartbeat = (int) Max(0, Min(strtol(value, NULL, 10), MAX_HEARTBEAT + 1));
		else if (strcmp(name, "url") == 0 && (hint = read_url(value, target, error)) != NULL)
			return hint;
	}

	if (!has_url)
		return fail(error, "the RabbitMQ URL is missing", URL_HINT);
	if (strlen(target->exchange) > RABBITMQ_MAX_NAME)
		return fail(error, "the exchange's name is longer than 255 bytes", "Use a shorter one.");
	if (target->heartbeat < 1 || target->heartbeat > MAX_HEARTBEAT)
		return fail(error, "\"heartbeat\" is out of range", "Give from one second to one hour.");
	if (nclient == 1)
		return fail(error, "\"client_cert\" and \"client_key\" must be given together",
					"If one file holds both, name it twice.");
	if (has_pem && target->url.host && !target->url.ssl)
		return fail(error, "cannot use certificates with an amqp:// URL", "Use amqps://.");
	return NULL;
}

/* By default, OpenSSL would ask at the server's terminal. */
static int
no_passphrase(char *buffer, int size, int is_writing, void *arg)
{
	return -1;
}

/* A client's own certificate comes first, and then its chain. */
static bool
use_certificates(SSL_CTX *context, const char *pem, bool are_trusted)
{
	BIO *source = BIO_new_mem_buf(pem, -1);
	X509 *certificate;
	int count = 0;
	bool ok = source != NULL;

	for (; ok && (certificate = PEM_read_bio_X509(source, NULL, no_passphrase, NULL)) != NULL;
		 count++)
	{
		ok = are_trusted  ? X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate)
			 : count == 0 ? SSL_CTX_use_certificate(context, certificate)
						  : SSL_CTX_add1_chain_cert(context, certificate);
		X509_free(certificate);
	}
	BIO_free(source);
	return ok && count > 0;
}

static bool
use_key(SSL_CTX *context, const char *pem)
{
	BIO *source = BIO_new_mem_buf(pem, -1);
	EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, no_passphrase, NULL) : NULL;
	bool ok = key && SSL_CTX_use_PrivateKey(context, key) && SSL_CTX_check_private_key(context);

	EVP_PKEY_free(key);
	BIO_free(source);
	return ok;
}

/* rabbitmq-c has named the address as the server, and offers no other moment to mend that. */
static void
name_server(const SSL *tls, int where, int result)
{
	if ((where & SSL_CB_HANDSHAKE_START) && SSL_in_before(tls))
		SSL_set_tlsext_host_name(unconstify(SSL *, tls),
								 SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls)));
}

/* Returns what could not be used, or NULL. */
static const char *
prepare_tls(amqp_socket_t *socket, Target *target)
{
	SSL_CTX *context = amqp_ssl_socket_get_context(socket);
	X509_VERIFY_PARAM *verify = SSL_CTX_get0_param(context);
	bool is_address = X509_VERIFY_PARAM_set1_ip_asc(verify, target->url.host);

	amqp_ssl_socket_set_verify_hostname(socket, false);
	SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
	SSL_CTX_set_app_data(context, is_address ? NULL : target->url.host);
	SSL_CTX_set_info_callback(context, name_server);
	if (!is_address && !X509_VERIFY_PARAM_set1_host(verify, target->url.host, 0))
		return "the host's name";
	if (target->ca_cert ? !use_certificates(context, target->ca_cert, true)
						: !SSL_CTX_set_default_verify_paths(context))
		return "\"ca_cert\"";
	if (target->client_cert && !use_certificates(context, target->client_cert, false))
		return "\"client_cert\"";
	if (target->client_key && !use_key(context, target->client_key))
		return "\"client_key\"";
	return NULL;
}

static bool
open_socket(Port *port, Target *target, amqp_connection_state_t connection, const char *address)
{
	int timeout_ms = Min(port->timeout_ms, CONNECT_TIMEOUT_MS);
	struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
	amqp_socket_t *socket =
		target->url.ssl ? amqp_ssl_socket_new(connection) : amqp_tcp_socket_new(connection);
	const char *unusable = socket && target->url.ssl ? prepare_tls(socket, target) : NULL;
	int status;

	if (unusable)
	{
		port->complain(port, "TLS: could not use %s", unusable);
		return false;
	}
	status = socket ? amqp_socket_open_noblock(socket, address, target->url.port, &timeout)
					: AMQP_STATUS_NO_MEMORY;
	if (status == AMQP_STATUS_SSL_PEER_VERIFY_FAILED)
		port->complain(port, "TLS: the certificate is not trusted, or is not for this host");
	else if (status == AMQP_STATUS_SOCKET_ERROR)
		port->complain(port, "connect: the connection was refused, or the host is unreachable");
	else if (status != AMQP_STATUS_OK)
		port->complain(port, "%s: %s", status <= AMQP_STATUS_SSL_ERROR ? "TLS" : "connect",
					   amqp_error_string2(status));
	return status == AMQP_STATUS_OK;
}

static amqp_connection_state_t
try_address(Port *port, Target *target, const struct addrinfo *found)
{
	char address[NI_MAXHOST];
	amqp_connection_state_t connection;

	if (port->is_denied(found->ai_addr))
		port->complain(port, "connect: the address is in outbox_saga.denied_networks");
	else if (getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof(address), NULL, 0,
						 NI_NUMERICHOST) != 0 ||
			 (connection = amqp_new_connection()) == NULL)
		port->complain(port, "connect: out of memory");
	else if (open_socket(port, target, connection, address))
		return connection;
	else
		amqp_destroy_connection(connection);
	return NULL;
}

amqp_connection_state_t
rabbitmq_dial(Port *port, Target *target)
{
	struct addrinfo *addresses;
	amqp_connection_state_t connection = NULL;

	/* OpenSSL sets itself up, and others in this process use it. */
	amqp_set_initialize_ssl_library(false);

	port->complain(port, "DNS: could not resolve the host");
	if (getaddrinfo(target->url.host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
					&addresses) != 0)
		return NULL;
	port->complain(port, "connect: no answer");
	for (struct addrinfo *found = addresses; found && connection == NULL; found = found->ai_next)
		connection = try_address(port, target, found);
	freeaddrinfo(addresses);
	return connection;
}
