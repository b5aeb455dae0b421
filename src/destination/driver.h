/*
 * driver.h
 *		What speaks to a message broker.
 *
 * A driver is a shared library of its own, so that the core links no broker's
 * client.  Clients block, so it runs in a thread, where it must not touch
 * PostgreSQL: no palloc(), no ereport().  All that it needs is passed to it here.
 */
#ifndef OUTBOX_SAGA_DRIVER_H
#define OUTBOX_SAGA_DRIVER_H

#include <sys/socket.h>

#include "lib/ilist.h"

#include "common/slice.h"

#define DRIVER_ERROR_BYTES 512
#define DRIVER_PEM_HINT "Give the PEM text, or ${name} for a file in outbox_saga.secrets_directory."

/* Lists of these end with one that has no name. */
typedef struct Setting
{
	const char *name;
	const char *value; /* for check(), NULL if it depends on a secret's file */
} Setting;

typedef struct Header
{
	const char *name;
	Slice value;
} Header;

typedef enum Verdict
{
	VERDICT_ACCEPTED,
	VERDICT_REFUSED,
	VERDICT_FATAL,	 /* refused, and the line must end */
	VERDICT_SUSPECT, /* it was refused, or another that travelled with it; the line must end */
	VERDICT_SKIPPED, /* it follows one that was refused */
} Verdict;

/* A message as a broker takes it.  One block from malloc(), whose text is UTF-8. */
typedef struct Record
{
	struct Record *next; /* whoever has the record may use it */
	bool follows;		 /* must not be accepted unless the one before it is */
	const char *route;	 /* a topic, or a routing key */
	Slice content_type;
	Slice id;
	Slice row_id; /* in an adopted table, which need not be unique; or else the id */
	Slice type;
	Slice key; /* no data if there is none */
	Slice body;

	/* The relay's */
	dlist_node node;
	struct Consignment *consignment;
	int index;
	Size size;
	Verdict verdict;
	char *error;

	int nheaders;
	Header headers[FLEXIBLE_ARRAY_MEMBER];
} Record;

/* A driver's end of its line to the relay. */
typedef struct Port
{
	const Setting *settings;
	int timeout_ms;
	int bell; /* readable when take() has news */

	/* Get the records that wait, in order.  False if the relay has hung up. */
	bool (*take)(struct Port *port, Record **records);

	/* Give a record back, which then is no longer the driver's; flush() tells the relay. */
	void (*report)(struct Port *port, Record *record, Verdict verdict, const char *error);
	void (*flush)(struct Port *port);

	/* What is wrong, should the relay lose patience or the line end.  Any thread may call it. */
	void (*complain)(struct Port *port, const char *format, ...) pg_attribute_printf(2, 3);

	/* No more reports will come.  For a driver that takes long to clean up. */
	void (*end)(struct Port *port);

	/* Have this socket shut down if the relay hangs up while the driver may be stuck on it. */
	void (*guard)(struct Port *port, int socket);

	/* Any thread may call it. */
	bool (*is_denied)(const struct sockaddr *address);
} Port;

typedef struct Driver
{
	const char *version; /* OUTBOX_SAGA_VERSION */

	/*
	 * Without a thread or a connection.  "route" is a sample: if it will not do, no
	 * message's will.  Returns a hint on failure, or else NULL.
	 */
	const char *(*check)(const Setting *settings, const char *route,
						 char error[DRIVER_ERROR_BYTES]);

	/* Connect, and send records until the relay hangs up or something goes wrong. */
	void (*run)(Port *port);
} Driver;

/* Each driver exports this, and nothing of the core is exported to it. */
extern PGDLLEXPORT const Driver *outbox_driver(void);

#endif
