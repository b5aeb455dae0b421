/*
 * transfer.c
 *		Running libcurl's transfers in the relay's event loop.
 *
 * All HTTP destinations share one multi handle, and so one pool of connections.
 * No callback here may raise an error or call palloc(): a longjmp through
 * libcurl would leave it in pieces.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "storage/fd.h"
#include "utils/timestamp.h"

#include "common/backoff.h"
#include "common/networks.h"
#include "destination/sockets.h"
#include "destination/transfer.h"

#define LAST_MOMENT MILLISECONDS(500)

/*
 * Before CURLOPT_QUICK_EXIT, to end a transfer during a name lookup is to wait
 * for DNS.  There, the timeout is put off until the lookup is over, and a
 * cancelled transfer's handle is left behind to see it out.
 */
#define CAN_END_LOOKUP CURL_AT_LEAST_VERSION(7, 87, 0)

static CURLM *multi;
static TimestampTz timer = DT_NOEND;

/* The transfers that are to end soon, the soonest first. */
static dlist_head ending = DLIST_STATIC_INIT(ending);

/* The descriptors that came from open_socket(), which close_socket() will see go. */
static bool *own_sockets;
static int nown_sockets;

/* Of the budget: what libcurl has open, and what others have borrowed. */
static int sockets_open;
static int sockets_lent;

static bool signals_blocked;
static sigset_t usual_signals;

static void socket_ready(pgsocket socket, int events, void *arg);

/* A new thread inherits our signal mask, and must never run PostgreSQL's handlers. */
static int
before_resolver_thread(void *state, void *reserved, void *arg)
{
	Transfer *transfer = arg;
	sigset_t all;

	transfer->phase = TRANSFER_RESOLVING;
	if (!CAN_END_LOOKUP)
		curl_easy_setopt(transfer->easy, CURLOPT_TIMEOUT_MS, 0L);
	if (!signals_blocked)
	{
		sigfillset(&all);
		sigprocmask(SIG_SETMASK, &all, &usual_signals);
		signals_blocked = true;
	}
	return 0;
}

static bool
remember_socket(curl_socket_t fd)
{
	if (fd >= nown_sockets)
	{
		int count = fd * 2 + 1;
		bool *grown = realloc(own_sockets, count);

		if (grown == NULL)
			return false;
		memset(grown + nown_sockets, false, count - nown_sockets);
		own_sockets = grown;
		nown_sockets = count;
	}
	own_sockets[fd] = true;
	sockets_open++;
	return true;
}

static curl_socket_t
acquire_socket(const struct curl_sockaddr *address)
{
	curl_socket_t fd;

	if (!AcquireExternalFD())
		return CURL_SOCKET_BAD;
	fd = socket(address->family, address->socktype, address->protocol);
	if (fd != CURL_SOCKET_BAD && remember_socket(fd))
		return fd;

	if (fd != CURL_SOCKET_BAD)
		close(fd);
	ReleaseExternalFD();
	return CURL_SOCKET_BAD;
}

/* Called for each address of the host, so no answer of DNS gets past the check. */
static curl_socket_t
open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
	Transfer *transfer = arg;
	bool denied = networks_deny(&address->addr);
	curl_socket_t fd = denied ? CURL_SOCKET_BAD : acquire_socket(address);
	TransferPhase phase = denied				  ? TRANSFER_DENIED
						  : fd == CURL_SOCKET_BAD ? TRANSFER_NO_SOCKET
												  : TRANSFER_CONNECTING;

	if (!CAN_END_LOOKUP)
		curl_easy_setopt(transfer->easy, CURLOPT_TIMEOUT_MS, transfer->timeout_ms);

	/* Past sending, libcurl is starting over because a kept connection was closed. */
	transfer->phase = transfer->phase == TRANSFER_SENDING ? phase : Max(transfer->phase, phase);
	return fd;
}

static curl_socket_t
refuse_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
	return CURL_SOCKET_BAD;
}

static CURLcode
before_handshake(CURL *easy, void *tls_context, void *arg)
{
	((Transfer *) arg)->phase = TRANSFER_HANDSHAKE;
	return CURLE_OK;
}

/* A connection that was kept may be older than the list of denied networks. */
static int
before_request(void *arg, char *address, char *own_address, int port, int own_port)
{
	bool denied = networks_deny_text(address);

	((Transfer *) arg)->phase = denied ? TRANSFER_DENIED : TRANSFER_SENDING;
	return denied ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static int
close_socket(void *arg, curl_socket_t fd)
{
	own_sockets[fd] = false;
	sockets_open--;
	sockets_forget(fd);
	ReleaseExternalFD();
	return close(fd);
}

static int
watch_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *socket_arg)
{
	int events = 0;

	/* The resolver closes its descriptor without telling us. */
	if (what == CURL_POLL_REMOVE && !(fd < nown_sockets && own_sockets[fd]))
	{
		sockets_forget(fd);
		return 0;
	}
	if (what == CURL_POLL_IN || what == CURL_POLL_INOUT)
		events |= WL_SOCKET_READABLE;
	if (what == CURL_POLL_OUT || what == CURL_POLL_INOUT)
		events |= WL_SOCKET_WRITEABLE;
	return sockets_watch(fd, events, socket_ready, NULL) ? 0 : -1;
}

static int
set_timer(CURLM *handle, long timeout_ms, void *arg)
{
	timer = timeout_ms < 0	  ? DT_NOEND
			: timeout_ms == 0 ? 0
							  : GetCurrentTimestamp() + MILLISECONDS(timeout_ms);
	return 0;
}

static void
check(CURLMcode code)
{
	if (code != CURLM_OK)
		ereport(FATAL, errcode(ERRCODE_SYSTEM_ERROR),
				errmsg("libcurl failed: %s", curl_multi_strerror(code)));
}

static CURL *
must_have(CURL *easy)
{
	if (easy == NULL)
		ereport(FATAL, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	return easy;
}

static long
connection_limit(void)
{
	return Max(sockets_budget() - sockets_lent, 1);
}

static void
limit_connections(void)
{
	if (multi == NULL)
		return;
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, connection_limit());
	curl_multi_setopt(multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, connection_limit());
}

static void
start_libcurl(void)
{
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || (multi = curl_multi_init()) == NULL)
		ereport(FATAL, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not initialize libcurl"));

	curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
	limit_connections();
}

static void
act(curl_socket_t fd, int events)
{
	int running;
	CURLMcode code = curl_multi_socket_action(multi, fd, events, &running);

	if (signals_blocked)
		sigprocmask(SIG_SETMASK, &usual_signals, NULL);
	signals_blocked = false;
	check(code);
}

static void
leave_loop(Transfer *transfer)
{
	check(curl_multi_remove_handle(multi, transfer->easy));
	if (transfer->end_at != 0)
		dlist_delete(&transfer->node);
	transfer->end_at = 0;
}

static void
collect_ended(void)
{
	CURLMsg *note;
	int left;

	while ((note = curl_multi_info_read(multi, &left)) != NULL)
	{
		CURL *easy = note->easy_handle;
		CURLcode result = note->data.result;
		char *private;
		Transfer *transfer;

		curl_easy_getinfo(easy, CURLINFO_PRIVATE, &private);
		transfer = (Transfer *) private;
		if (transfer == NULL)
		{
			check(curl_multi_remove_handle(multi, easy));
			curl_easy_cleanup(easy);
			continue;
		}
		leave_loop(transfer);
		transfer->done(transfer, result);
	}
}

static void
socket_ready(pgsocket socket, int events, void *arg)
{
	act(socket, (events & WL_SOCKET_READABLE ? CURL_CSELECT_IN : 0) |
					(events & WL_SOCKET_WRITEABLE ? CURL_CSELECT_OUT : 0));
	collect_ended();
}

TimestampTz
transfer_pump(TimestampTz now)
{
	if (timer <= now)
	{
		/* In case it was a moment early by libcurl's clock, which then says nothing. */
		long timeout_ms;

		act(CURL_SOCKET_TIMEOUT, 0);
		collect_ended();
		check(curl_multi_timeout(multi, &timeout_ms));
		set_timer(multi, timeout_ms, NULL);
	}
	while (!dlist_is_empty(&ending))
	{
		Transfer *transfer = dlist_head_element(Transfer, node, &ending);

		if (transfer->end_at > now)
			return Min(timer, transfer->end_at);
		leave_loop(transfer);
		transfer->done(transfer, CURLE_OPERATION_TIMEDOUT);

		/* Its place may have been what the relay was waiting for. */
		timer = 0;
	}
	return timer;
}

void
transfer_create(Transfer *transfer)
{
	CURL *easy;

	if (multi == NULL)
		start_libcurl();
	easy = transfer->easy = must_have(curl_easy_init());

	curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_RESOLVER_START_FUNCTION, before_resolver_thread);
	curl_easy_setopt(easy, CURLOPT_RESOLVER_START_DATA, transfer);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, transfer);
	curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, before_handshake);
	curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, transfer);
	curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_request);
	curl_easy_setopt(easy, CURLOPT_PREREQDATA, transfer);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->error);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long) CURL_SSLVERSION_TLSv1_2);

	/* Redirects and .netrc are off unless asked for, but a proxy in the environment is not. */
	curl_easy_setopt(easy, CURLOPT_PROXY, "");

	/* Or each request would still search the environment, and copy these paths. */
	curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
	curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, NULL);
	curl_easy_setopt(easy, CURLOPT_PROXY_CAPATH, NULL);

	/* Or OpenSSL would ask the terminal for an encrypted key's password. */
	curl_easy_setopt(easy, CURLOPT_KEYPASSWD, "");

#if CAN_END_LOOKUP
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif

#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* libcurl keeps the parsed CA bundle between connections only if it has no directory too. */
	{
		char *bundle = NULL;

		if (curl_easy_getinfo(easy, CURLINFO_CAINFO, &bundle) == CURLE_OK && bundle)
			curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	}
#endif
}

/* Given only the text, libcurl parses it for each request.  Some versions lose a parsed "%zone". */
void
transfer_set_url(Transfer *transfer, const char *url)
{
	bool is_parsed;

	if (transfer->url == NULL)
		transfer->url = curl_url();
	is_parsed = transfer->url && !strchr(url, '[') &&
				curl_url_set(transfer->url, CURLUPART_URL, url, CURLU_PATH_AS_IS) == CURLUE_OK;

	/* In this order: later versions forget the text when given a parsed URL, even NULL. */
	curl_easy_setopt(transfer->easy, CURLOPT_CURLU, is_parsed ? transfer->url : NULL);
	curl_easy_setopt(transfer->easy, CURLOPT_URL, url);
}

static void
set_pem(Transfer *transfer, CURLoption option, Slice pem)
{
	struct curl_blob blob = {unconstify(char *, pem.data), pem.len, CURL_BLOB_NOCOPY};

	if (curl_easy_setopt(transfer->easy, option, pem.data ? &blob : NULL) != CURLE_OK && pem.data)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("TLS: this libcurl cannot take certificates from memory"),
				errhint("Use a libcurl that was built with OpenSSL."));
}

void
transfer_set_tls(Transfer *transfer, const TransferTls *tls)
{
	transfer->uses_tls = tls->is_used;
	curl_easy_setopt(transfer->easy, CURLOPT_SSL_VERIFYPEER, tls->verify ? 1L : 0L);
	curl_easy_setopt(transfer->easy, CURLOPT_SSL_VERIFYHOST, tls->verify ? 2L : 0L);
	set_pem(transfer, CURLOPT_CAINFO_BLOB, tls->ca_cert);
	set_pem(transfer, CURLOPT_SSLCERT_BLOB, tls->client_cert);
	set_pem(transfer, CURLOPT_SSLKEY_BLOB, tls->client_key);

	/* See whether the first connection speaks HTTP/2 before opening more. */
	curl_easy_setopt(transfer->easy, CURLOPT_PIPEWAIT, tls->is_used ? 1L : 0L);
}

void
transfer_start(Transfer *transfer)
{
	transfer->phase = TRANSFER_WAITING;
	transfer->error[0] = '\0';
	curl_easy_setopt(transfer->easy, CURLOPT_TIMEOUT_MS, transfer->timeout_ms);
	check(curl_multi_add_handle(multi, transfer->easy));
}

/* The old handle will fail to connect, and collect_ended() will then find it without an owner. */
static void
abandon_lookup(Transfer *transfer)
{
	CURL *old = transfer->easy;

	transfer->easy = must_have(curl_easy_duphandle(old));
	curl_easy_setopt(old, CURLOPT_PRIVATE, NULL);
	curl_easy_setopt(old, CURLOPT_ERRORBUFFER, NULL);
	curl_easy_setopt(old, CURLOPT_OPENSOCKETFUNCTION, refuse_socket);
}

void
transfer_cancel(Transfer *transfer)
{
	if (!CAN_END_LOOKUP && transfer->phase == TRANSFER_RESOLVING)
		abandon_lookup(transfer);
	else
		leave_loop(transfer);
}

void
transfer_end_soon(Transfer *transfer)
{
	transfer->end_at = GetCurrentTimestamp() + LAST_MOMENT;
	dlist_push_tail(&ending, &transfer->node);
}

/*
 * libcurl has no call for this, but does it when a transfer wants a connection
 * past the limit.  That transfer is refused a socket, and so reaches nothing.
 */
static void
close_idle_connection(void)
{
	Transfer decoy = {0};

	transfer_create(&decoy);
	curl_easy_setopt(decoy.easy, CURLOPT_URL, "http://127.0.0.1/");
	curl_easy_setopt(decoy.easy, CURLOPT_FRESH_CONNECT, 1L);
	curl_easy_setopt(decoy.easy, CURLOPT_OPENSOCKETFUNCTION, refuse_socket);
	transfer_start(&decoy);
	act(CURL_SOCKET_TIMEOUT, 0);
	leave_loop(&decoy);
	curl_easy_cleanup(decoy.easy);

	/* Other transfers may have ended meanwhile. */
	timer = 0;
}

bool
transfer_borrow_descriptor(void)
{
	if (sockets_open >= connection_limit())
		close_idle_connection();
	if (!AcquireExternalFD())
		return false;
	sockets_lent++;
	limit_connections();
	return true;
}

void
transfer_return_descriptor(void)
{
	ReleaseExternalFD();
	sockets_lent--;
	limit_connections();
}
