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
#define compat_guc_malloc(size) guc_malloc(LOG, size)
#define compat_may_set_role(member, role) member_can_set_role(member, role)
#define compat_owns_database(database, role) object_ownercheck(DatabaseRelationId, database, role)
#define compat_owns_extension(extension, role)                                                     \
	object_ownercheck(ExtensionRelationId, extension, role)
#define compat_heap_update(rel, tid, tuple)                                                        \
	simple_heap_update(rel, tid, tuple, &(TU_UpdateIndexes) {TU_None})
#define compat_index_ignores_hot(index) ((index)->rd_indam->amsummarizing)
#define compat_relation_locator(rel) ((rel)->rd_locator)
#define compat_owns_relation(relid, role) object_ownercheck(RelationRelationId, relid, role)
#define compat_may_execute(function, role)                                                         \
	(object_aclcheck(ProcedureRelationId, function, role, ACL_EXECUTE) == ACLCHECK_OK)
#else
#define compat_guc_malloc(size) malloc(size)
#define compat_may_set_role(member, role) is_member_of_role(member, role)
#define compat_owns_database(database, role) pg_database_ownercheck(database, role)
#define compat_owns_extension(extension, role) pg_extension_ownercheck(extension, role)
#define compat_heap_update(rel, tid, tuple) simple_heap_update(rel, tid, tuple)
#define compat_index_ignores_hot(index) false
#define compat_relation_locator(rel) ((rel)->rd_node)
#define compat_owns_relation(relid, role) pg_class_ownercheck(relid, role)
#define compat_may_execute(function, role)                                                         \
	(pg_proc_aclcheck(function, role, ACL_EXECUTE) == ACLCHECK_OK)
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

#if PG_VERSION_NUM >= 160000
#define compat_insert_index_tuples_speculatively(target, slot, estate, conflict)                   \
	ExecInsertIndexTuples(target, slot, estate, false, true, conflict, NIL, false)
#else
#define compat_insert_index_tuples_speculatively(target, slot, estate, conflict)                   \
	ExecInsertIndexTuples(target, slot, estate, false, true, conflict, NIL)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_check_index_constraints(target, slot, estate, found)                                \
	ExecCheckIndexConstraints(target, slot, estate, found, &(ItemPointerData) {0}, NIL)
#else
#define compat_check_index_constraints(target, slot, estate, found)                                \
	ExecCheckIndexConstraints(target, slot, estate, found, NIL)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_create_wait_event_set(size) CreateWaitEventSet(NULL, size)
#define compat_wait_event(name) WaitEventExtensionNew(name)
#define compat_index_insert_cleanup(index, info) index_insert_cleanup(index, info)
#define compat_interval_is_infinite(interval) INTERVAL_NOT_FINITE(interval)
#define compat_json_lexer(json, len, encoding)                                                     \
	makeJsonLexContextCstringLen(NULL, json, len, encoding, false)
#else
#define compat_create_wait_event_set(size) CreateWaitEventSet(TopMemoryContext, size)
#define compat_wait_event(name) PG_WAIT_EXTENSION
#define compat_index_insert_cleanup(index, info) ((void) 0)
#define compat_interval_is_infinite(interval) false
#define compat_json_lexer(json, len, encoding)                                                     \
	makeJsonLexContextCstringLen(unconstify(char *, json), len, encoding, false)
#endif

#if PG_VERSION_NUM >= 180000
#define compat_index_beginscan(rel, index, snapshot, nkeys)                                        \
	index_beginscan(rel, index, snapshot, NULL, nkeys, 0)
#define compat_attribute_is_virtual(form) ((form)->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
#define compat_expand_generated(node, rel, varno) expand_generated_columns_in_expr(node, rel, varno)
#define COMPAT_EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define COMPAT_EXECUTOR_RUN_ARGUMENTS query, direction, count
#else
#define compat_index_beginscan(rel, index, snapshot, nkeys)                                        \
	index_beginscan(rel, index, snapshot, nkeys, 0)
#define compat_attribute_is_virtual(form) false
#define compat_expand_generated(node, rel, varno) (node)
#define COMPAT_EXECUTOR_RUN_PARAMETERS                                                             \
	QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define COMPAT_EXECUTOR_RUN_ARGUMENTS query, direction, count, once
#endif

#if PG_VERSION_NUM >= 180000
#define compat_pathkey_descends(pathkey) ((pathkey)->pk_cmptype == COMPARE_GT)
#define compat_foreign_path(root, rel, cost, pathkeys, private)                                    \
	create_foreignscan_path(root, rel, NULL, (rel)->rows, 0, 0, cost, pathkeys,                    \
							(rel)->lateral_relids, NULL, NIL, private)
#elif PG_VERSION_NUM >= 170000
#define compat_pathkey_descends(pathkey) ((pathkey)->pk_strategy == BTGreaterStrategyNumber)
#define compat_foreign_path(root, rel, cost, pathkeys, private)                                    \
	create_foreignscan_path(root, rel, NULL, (rel)->rows, 0, cost, pathkeys,                       \
							(rel)->lateral_relids, NULL, NIL, private)
#else
#define compat_pathkey_descends(pathkey) ((pathkey)->pk_strategy == BTGreaterStrategyNumber)
#define compat_foreign_path(root, rel, cost, pathkeys, private)                                    \
	create_foreignscan_path(root, rel, NULL, (rel)->rows, 0, cost, pathkeys,                       \
							(rel)->lateral_relids, NULL, private)
#endif

#endif
