/*
 * postgres_dial.c
 *		Making a libpq connection in the relay's event loop.
 *
 * Left to itself, libpq would wait for DNS, connect to whatever it answers, and
 * never give up on a silent address.  So it is handed one address at a time.
 * Names go to libcurl's resolver, as a transfer that is refused every socket.
 */
#include "postgres.h"

#include <netdb.h>

#include "utils/timestamp.h"

#include "common/networks.h"
#include "destination/postgres_dial.h"
#include "destination/sockets.h"

static void try_next(Dial *dial);

static void
note_failure(Dial *dial, const char *reason, bool is_quote)
{
	appendStringInfo(&dial->errors, "%s%s: ", dial->errors.len > 0 ? "; " : "", dial->phase);
	if (is_quote)
		postgres_conninfo_quote(dial->conninfo, &dial->errors, reason);
	else
		appendStringInfoString(&dial->errors, reason);
}

void
postgres_dial_hang_up(Dial *dial)
{
	if (dial->lookup.easy)
	{
		transfer_cancel(&dial->lookup);
		curl_easy_cleanup(dial->lookup.easy);
		dial->lookup.easy = NULL;
	}
	if (dial->conn)
	{
		if (dial->socket != PGINVALID_SOCKET)
			sockets_forget(dial->socket);
		PQfinish(dial->conn);
		transfer_return_descriptor();
		dial->conn = NULL;
	}
}

static void
give_up_on_address(Dial *dial, const char *reason, bool is_quote)
{
	note_failure(dial, reason, is_quote);
	postgres_dial_hang_up(dial);
	try_next(dial);
}

void
postgres_dial_time_out(Dial *dial)
{
	give_up_on_address(dial, "timeout", false);
}

bool
postgres_dial_is_denied(const Dial *dial)
{
	return networks_deny_text(dial->host.address);
}

/* The connection may have been let in for who the server is, and not for who the role is. */
static void
check_connection(Dial *dial)
{
	if (!dial->conninfo->by_superuser && !PQconnectionUsedPassword(dial->conn))
		give_up_on_address(dial,
						   "the server did not ask for the password, which it must "
						   "unless a superuser declares the subscription",
						   false);
	else if (PQsetnonblocking(dial->conn, true) != 0)
		give_up_on_address(dial, PQerrorMessage(dial->conn), true);
	else
		dial->done(dial, NULL);
}

static void socket_ready(pgsocket socket, int events, void *arg);

static void
proceed(Dial *dial, PostgresPollingStatusType polled)
{
	ConnStatusType status = PQstatus(dial->conn);
	int events = polled == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE;

	if (status == CONNECTION_SSL_STARTUP)
		dial->phase = "TLS";
	else if (status == CONNECTION_AWAITING_RESPONSE)
		dial->phase = "login";

	dial->socket = PQsocket(dial->conn);
	if (status == CONNECTION_BAD || polled == PGRES_POLLING_FAILED)
		give_up_on_address(dial, PQerrorMessage(dial->conn), true);
	else if (polled == PGRES_POLLING_OK)
		check_connection(dial);
	else if (!sockets_watch(dial->socket, events, socket_ready, dial))
		give_up_on_address(dial, "out of memory", false);
}

static void
socket_ready(pgsocket socket, int events, void *arg)
{
	Dial *dial = arg;

	/* To try again without TLS, libpq opens a new socket, which may get the same number. */
	sockets_forget(socket);
	proceed(dial, PQconnectPoll(dial->conn));
}

/* By default, the far end's notices would go to our server's log. */
static void
ignore_notice(void *arg, const PGresult *notice)
{
}

static void
connect_to_address(Dial *dial)
{
	dial->phase = "connect";
	if (postgres_dial_is_denied(dial))
		give_up_on_address(dial, "the address is in outbox_saga.denied_networks", false);
	else if (!transfer_borrow_descriptor())
		give_up_on_address(dial, "could not open a socket", false);
	else if ((dial->conn = postgres_conninfo_connect(dial->conninfo, &dial->host)) == NULL)
	{
		transfer_return_descriptor();
		give_up_on_address(dial, "out of memory", false);
	}
	else
	{
		PQsetNoticeReceiver(dial->conn, ignore_notice, NULL);
		proceed(dial, PGRES_POLLING_WRITING);
	}
}

static curl_socket_t
note_address(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
	Dial *dial = arg;
	char *text;

	dial->lookup.phase = TRANSFER_CONNECTING;
	if (dial->naddresses == DIAL_MAX_ADDRESSES)
		return CURL_SOCKET_BAD;

	text = dial->addresses[dial->naddresses];
	if (getnameinfo(&address->addr, address->addrlen, text, DIAL_ADDRESS_BYTES, NULL, 0,
					NI_NUMERICHOST) == 0)
	{
		/* With a zone, it would not be recognized as part of a denied network. */
		text[strcspn(text, "%")] = '\0';
		dial->naddresses++;
	}
	return CURL_SOCKET_BAD;
}

static void
lookup_done(Transfer *lookup, CURLcode result)
{
	Dial *dial = (Dial *) ((char *) lookup - offsetof(Dial, lookup));

	curl_easy_cleanup(lookup->easy);
	lookup->easy = NULL;
	if (dial->naddresses == 0)
		note_failure(dial, "could not resolve the host", false);
	try_next(dial);
}

static void
look_up(Dial *dial)
{
	char *url = psprintf("http://%s/", dial->host.name);

	dial->phase = "DNS";
	dial->lookup = (Transfer){.done = lookup_done};
	transfer_create(&dial->lookup);
	curl_easy_setopt(dial->lookup.easy, CURLOPT_URL, url);
	curl_easy_setopt(dial->lookup.easy, CURLOPT_FRESH_CONNECT, 1L);
	curl_easy_setopt(dial->lookup.easy, CURLOPT_OPENSOCKETFUNCTION, note_address);
	curl_easy_setopt(dial->lookup.easy, CURLOPT_OPENSOCKETDATA, dial);

	/* A failover may be a change in DNS. */
	curl_easy_setopt(dial->lookup.easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
	transfer_start(&dial->lookup);
	pfree(url);
}

static void
try_next(Dial *dial)
{
	dial->deadline = GetCurrentTimestamp() + dial->timeout;
	if (dial->next_address < dial->naddresses)
	{
		dial->host.address = dial->addresses[dial->next_address++];
		connect_to_address(dial);
	}
	else if (dial->next_host < list_length(dial->conninfo->hosts))
	{
		dial->host = *(ConninfoHost *) list_nth(dial->conninfo->hosts, dial->next_host++);
		dial->naddresses = dial->next_address = 0;
		if (dial->host.address[0] != '\0' || postgres_conninfo_is_socket(&dial->host))
			connect_to_address(dial);
		else
			look_up(dial);
	}
	else
		dial->done(dial, dial->errors.data);
}

void
postgres_dial_start(Dial *dial)
{
	try_next(dial);
}
