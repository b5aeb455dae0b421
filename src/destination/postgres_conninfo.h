/*
 * postgres_conninfo.h
 *		A connection string, checked and with its secrets filled in.
 */
#ifndef OUTBOX_SAGA_POSTGRES_CONNINFO_H
#define OUTBOX_SAGA_POSTGRES_CONNINFO_H

#include <libpq-fe.h>

#include "utils/jsonb.h"

#include "destination/secrets.h"

/* Any member may be empty, but not both the name and the address. */
typedef struct ConninfoHost
{
	const char *name; /* or a socket's directory */
	const char *address;
	const char *port;
} ConninfoHost;

typedef struct Conninfo
{
	Secrets secrets;
	bool by_superuser;
	int64 connect_timeout; /* for a lookup, and for each address */
	List *hosts;
	List *settings;

	StringInfoData sensitive; /* what an error must not show */
} Conninfo;

/* From the destination's options.  Raises if they are wrong or a secret cannot be read. */
extern Conninfo *postgres_conninfo_create(JsonbContainer *options, bool dry_run);

/* PQconnectStartParams() for one host, which libpq has no need to look up. */
extern PGconn *postgres_conninfo_connect(const Conninfo *conninfo, const ConninfoHost *host);

/* Quote libpq or the far end. */
extern void postgres_conninfo_quote(const Conninfo *conninfo, StringInfo out, const char *said);

static inline bool
postgres_conninfo_is_socket(const ConninfoHost *host)
{
	return host->address[0] == '\0' && (host->name[0] == '/' || host->name[0] == '@');
}

#endif
