/*
 * broker_line.c
 *		A driver's thread, and the records that go to it and come back.
 *
 * The relay never waits for the thread, which may be stuck in DNS or a write: it
 * hangs up, and the last of the two to let go frees what they share.  So all of
 * that is from malloc().  The lock is held only to move pointers.
 */
#include "postgres.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "storage/fd.h"
#include "storage/ipc.h"

#include "common/networks.h"
#include "destination/broker_line.h"

/* Our three, and a connection.  librdkafka opens more for each further broker. */
#define DESCRIPTORS 4

typedef struct Queue
{
	Record *first;
	Record *last;
} Queue;

struct Line
{
	Port port;
	const Driver *driver;
	Queue reported; /* the thread's, until it flushes */

	/* The relay's */
	int bell;
	Queue posted;
	dlist_head records; /* wherever they are */

	pthread_mutex_t lock; /* for the rest */
	Queue outward;
	Queue homeward;
	bool has_ended;
	bool is_hung_up;
	int users;
	int guarded;
	char complaint[DRIVER_ERROR_BYTES];
};

static int exit_code;

static void
move_all(Queue *to, Queue *from)
{
	if (from->first == NULL)
		return;
	*(to->first ? &to->last->next : &to->first) = from->first;
	to->last = from->last;
	*from = (Queue){0};
}

static void
append(Queue *queue, Record *record)
{
	record->next = NULL;
	move_all(queue, &(Queue){record, record});
}

/* If the socket is full the bell is ringing already, and if it is closed nobody listens. */
static void
ring(int bell)
{
	(void) send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void
silence(int bell)
{
	char rings[256];

	(void) recv(bell, rings, sizeof(rings), MSG_DONTWAIT);
}

static void
pass(Line *line, Queue *to, Queue *from, int bell)
{
	bool was_empty;

	if (from->first == NULL)
		return;
	pthread_mutex_lock(&line->lock);
	was_empty = to->first == NULL;
	move_all(to, from);
	pthread_mutex_unlock(&line->lock);
	if (was_empty)
		ring(bell);
}

static Record *
receive(Line *line, Queue *from, int bell, const bool *flag, bool *value)
{
	Queue taken = {0};

	silence(bell);
	pthread_mutex_lock(&line->lock);
	move_all(&taken, from);
	*value = *flag;
	pthread_mutex_unlock(&line->lock);
	return taken.first;
}

void
broker_line_release(Record *record)
{
	dlist_delete(&record->node);
	free(record->error);
	free(record);
}

static void
let_go(Line *line)
{
	bool is_last;

	pthread_mutex_lock(&line->lock);
	is_last = --line->users == 0;
	pthread_mutex_unlock(&line->lock);
	if (!is_last)
		return;

	for (dlist_node *node = line->records.head.next, *next; node != &line->records.head;
		 node = next)
	{
		next = node->next;
		broker_line_release(dlist_container(Record, node, node));
	}
	if (line->guarded >= 0)
		close(line->guarded);
	close(line->bell);
	close(line->port.bell);
	pthread_mutex_destroy(&line->lock);
	free(line);
}

static bool
port_take(Port *port, Record **records)
{
	Line *line = (Line *) port;
	bool is_hung_up;

	*records = receive(line, &line->outward, port->bell, &line->is_hung_up, &is_hung_up);
	return !is_hung_up;
}

static void
port_report(Port *port, Record *record, Verdict verdict, const char *error)
{
	record->verdict = verdict;
	record->error = error ? strdup(error) : NULL;
	append(&((Line *) port)->reported, record);
}

static void
port_flush(Port *port)
{
	Line *line = (Line *) port;

	pass(line, &line->homeward, &line->reported, port->bell);
}

static void port_complain(Port *port, const char *format, ...) pg_attribute_printf(2, 3);

static void
port_complain(Port *port, const char *format, ...)
{
	Line *line = (Line *) port;
	va_list arguments;

	va_start(arguments, format);
	pthread_mutex_lock(&line->lock);
	if (!line->has_ended)
		vsnprintf(line->complaint, sizeof(line->complaint), format, arguments);
	pthread_mutex_unlock(&line->lock);
	va_end(arguments);
}

static void
port_end(Port *port)
{
	Line *line = (Line *) port;

	pthread_mutex_lock(&line->lock);
	if (!line->has_ended)
		move_all(&line->homeward, &line->reported);
	line->has_ended = true;
	pthread_mutex_unlock(&line->lock);
	ring(port->bell);
}

/* A copy, since the client may close its descriptor, whose number then goes to another file. */
static void
port_guard(Port *port, int socket)
{
	Line *line = (Line *) port;

	pthread_mutex_lock(&line->lock);
	line->guarded = fcntl(socket, F_DUPFD_CLOEXEC, 0);
	pthread_mutex_unlock(&line->lock);
}

static void *
run_thread(void *arg)
{
	Line *line = arg;

	line->driver->run(&line->port);
	port_end(&line->port);
	let_go(line);
	return NULL;
}

static void
exit_at_once(void)
{
	(void) fflush(NULL);
	_exit(exit_code);
}

/*
 * exit() has OpenSSL free what a thread may be using, and that thread's crash
 * would restart the server.  Even one that has returned may still be in OpenSSL's
 * destructors.  The handler that is registered last runs first, and by then
 * PostgreSQL has done all of its own cleaning up.
 */
static void
skip_library_cleanup(int code, Datum arg)
{
	exit_code = code;
	if (code >= 0)
		(void) atexit(exit_at_once);
}

/* It inherits our signal mask, and must never run PostgreSQL's handlers.  Returns an errno. */
static int
start_thread(Line *line)
{
	static bool is_prepared;
	pthread_t thread;
	sigset_t all;
	sigset_t usual;
	int failure;

	if (!is_prepared)
	{
		on_proc_exit(skip_library_cleanup, 0);
		is_prepared = true;
	}
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &usual);
	if ((failure = pthread_create(&thread, NULL, run_thread, line)) == 0)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &usual, NULL);
	return failure;
}

/* The settings follow the line in its block. */
static Line *
allocate_line(const Setting *settings)
{
	Size size = sizeof(Line) + sizeof(Setting);
	int count = 0;
	Line *line;
	Setting *copies;
	char *space;

	for (; settings[count].name; count++)
		size += sizeof(Setting) + strlen(settings[count].name) + strlen(settings[count].value) + 2;
	if ((line = calloc(1, size)) == NULL)
		return NULL;

	line->port.settings = copies = (Setting *) (line + 1);
	space = (char *) (copies + count + 1);
	for (int i = 0; i < count; i++)
	{
		copies[i].name = space;
		copies[i].value = space = stpcpy(space, settings[i].name) + 1;
		space = stpcpy(space, settings[i].value) + 1;
	}
	return line;
}

static void
release_descriptors(int count)
{
	while (count-- > 0)
		ReleaseExternalFD();
}

Line *
broker_line_open(const Driver *driver, const Setting *settings, int timeout_ms, SocketReady ready,
				 void *arg)
{
	Line *line = allocate_line(settings);
	int acquired = 0;
	int bells[2];
	int failure;

	while (acquired < DESCRIPTORS && AcquireExternalFD())
		acquired++;
	if (line == NULL || acquired < DESCRIPTORS || socketpair(AF_UNIX, SOCK_STREAM, 0, bells) != 0)
	{
		failure = line ? errno : ENOMEM;
		free(line);
		release_descriptors(acquired);
	}
	else
	{
		line->port = (Port){.settings = line->port.settings,
							.timeout_ms = timeout_ms,
							.bell = bells[1],
							.take = port_take,
							.report = port_report,
							.flush = port_flush,
							.complain = port_complain,
							.end = port_end,
							.guard = port_guard,
							.is_denied = networks_deny};
		line->driver = driver;
		line->bell = bells[0];
		line->guarded = -1;
		line->users = 2;
		dlist_init(&line->records);
		pthread_mutex_init(&line->lock, NULL);

		failure =
			sockets_watch(line->bell, WL_SOCKET_READABLE, ready, arg) ? start_thread(line) : ENOMEM;
		if (failure == 0)
			return line;
		line->users = 1;
		broker_line_hang_up(line);
	}
	errno = failure;
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			errmsg("could not start a thread for the broker: %m"));
}

void
broker_line_hang_up(Line *line)
{
	sockets_forget(line->bell);
	release_descriptors(DESCRIPTORS);

	pthread_mutex_lock(&line->lock);
	line->is_hung_up = true;
	if (line->guarded >= 0 && !line->has_ended && !dlist_is_empty(&line->records))
		shutdown(line->guarded, SHUT_RDWR);
	pthread_mutex_unlock(&line->lock);
	ring(line->bell);
	let_go(line);
}

void
broker_line_post(Line *line, Record *record)
{
	dlist_push_tail(&line->records, &record->node);
	append(&line->posted, record);
}

void
broker_line_flush(Line *line)
{
	pass(line, &line->outward, &line->posted, line->bell);
}

Record *
broker_line_collect(Line *line, bool *has_ended)
{
	return receive(line, &line->homeward, line->bell, &line->has_ended, has_ended);
}

char *
broker_line_complaint(Line *line)
{
	char *copy = palloc(DRIVER_ERROR_BYTES);

	pthread_mutex_lock(&line->lock);
	strlcpy(copy, line->complaint, DRIVER_ERROR_BYTES);
	pthread_mutex_unlock(&line->lock);
	return copy;
}
