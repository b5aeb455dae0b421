/*
 * routine.h
 *		Users' functions and procedures: their names, and the role they may run as.
 */
#ifndef OUTBOX_SAGA_ROUTINE_H
#define OUTBOX_SAGA_ROUTINE_H

typedef struct RoutineShape
{
	Oid argument;	  /* the type of the only argument */
	bool yields_json; /* returns jsonb, json or nothing; otherwise the result is ignored */
} RoutineShape;

/* Names outlast a dump and a DROP followed by a CREATE, which an OID does not. */
typedef struct Routine
{
	const char *schema;
	const char *name;
	RoutineShape shape;
} Routine;

/* From a name as a user types it, under the search_path, to the form that is stored. */
extern char *routine_resolve(const char *typed, RoutineShape shape);

/* From the stored form.  The routine need not exist. */
extern Routine routine_parse(const char *stored, RoutineShape shape);

/* Raises unless the routine exists, has its shape, and may run as "role". */
extern Oid routine_find(const Routine *routine, Oid role);

/* Whether the routine's owner, who can change it, could become "role" anyway. */
extern bool routine_may_act_as(const Routine *routine, Oid role);

/* The type of what a routine gives back: for a procedure, that of its INOUT argument. */
extern Oid routine_result_type(Oid function);

/* Whose executors serve the role of this name: WAKE_NO_ROLE if there is no such role. */
extern Oid routine_executor_role(const char *role);

/* Whether the role has LOGIN, and CONNECT on this database. */
extern bool routine_role_can_connect(Oid role);

/* In a stand-in executor: raise the reason why no code can run as the role. */
extern void routine_report_unusable(const char *role);

#endif
