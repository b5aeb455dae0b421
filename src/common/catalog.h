/*
 * catalog.h
 *		Finding the extension and its relations in the current database.
 */
#ifndef OUTBOX_SAGA_CATALOG_H
#define OUTBOX_SAGA_CATALOG_H

/* A relation's name with a cache for its OID.  Declare it static. */
typedef struct CatalogName
{
	const char *schema;
	const char *name;
	Oid relid;
	uint64 generation;
	uint64 version;
	struct CatalogName *next_watched;
} CatalogName;

#define CATALOG_NAME(schema_, name_) {.schema = (schema_), .name = (name_)}

/* Who the session was before catalog_become_owner(). */
typedef struct CatalogCaller
{
	Oid user;
	int security_context;
	int guc_level;
} CatalogCaller;

extern void catalog_init(void);

/* The extension's OID, or InvalidOid if this database does not have it. */
extern Oid catalog_extension(void);
extern const char *catalog_version(void);
extern Oid catalog_relid(CatalogName *name);

/*
 * For a table that processes cache, and that has the trigger outbox._reconfigure():
 * a number, never 0, that changes once this process has heard of a write to it.
 */
extern uint64 catalog_table_version(CatalogName *table);

/*
 * Bracket SQL that must run as the extension's owner, with a safe search_path.
 * An error in between needs no cleanup: (sub)transaction abort undoes both.
 */
extern CatalogCaller catalog_become_owner(void);
extern void catalog_become_caller(CatalogCaller caller);

#endif
