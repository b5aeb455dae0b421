/*
 * compat.h
 *		Every difference between the supported PostgreSQL versions.
 */
#ifndef OUTBOX_SAGA_COMPAT_H
#define OUTBOX_SAGA_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "outbox_saga needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM >= 160000
#define compat_owns_database(database, role) object_ownercheck(DatabaseRelationId, database, role)
#define compat_heap_update(rel, tid, tuple)                                                        \
	simple_heap_update(rel, tid, tuple, &(TU_UpdateIndexes) {TU_None})
#define compat_index_ignores_hot(index) ((index)->rd_indam->amsummarizing)
#define compat_relation_locator(rel) ((rel)->rd_locator)
#else
#define compat_owns_database(database, role) pg_database_ownercheck(database, role)
#define compat_heap_update(rel, tid, tuple) simple_heap_update(rel, tid, tuple)
#define compat_index_ignores_hot(index) false
#define compat_relation_locator(rel) ((rel)->rd_node)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_database_aclcheck(oid, role, mode)                                                  \
	object_aclcheck(DatabaseRelationId, oid, role, mode)
#define compat_function_aclcheck(oid, role, mode)                                                  \
	object_aclcheck(ProcedureRelationId, oid, role, mode)
#define compat_schema_aclcheck(oid, role, mode)                                                    \
	object_aclcheck(NamespaceRelationId, oid, role, mode)
#else
#define compat_database_aclcheck(oid, role, mode) pg_database_aclcheck(oid, role, mode)
#define compat_function_aclcheck(oid, role, mode) pg_proc_aclcheck(oid, role, mode)
#define compat_schema_aclcheck(oid, role, mode) pg_namespace_aclcheck(oid, role, mode)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_create_wait_event_set(size) CreateWaitEventSet(NULL, size)
#define compat_index_insert_cleanup(index, info) index_insert_cleanup(index, info)
#else
#define compat_create_wait_event_set(size) CreateWaitEventSet(TopMemoryContext, size)
#define compat_index_insert_cleanup(index, info) ((void) 0)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_index_beginscan(rel, index, snapshot, nkeys)                                        \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0)
#else
#define compat_index_beginscan(rel, index, snapshot, nkeys)                                        \
	index_beginscan(rel, index, snapshot, nkeys, 0)
#endif

#endif
