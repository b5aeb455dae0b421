/*
 * routine.c
 *		Users' functions and procedures: their names, and the role they may run as.
 *
 * The rule: code runs as a role only if whoever registered it has that role's
 * privileges, and so does its owner, who can replace it at any time.  The second
 * half is checked at every call.  Nothing is cached here: a call costs a few
 * probes of the system caches, which see DDL as soon as anything can.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "common/arguments.h"
#include "common/caller.h"
#include "compat.h"
#include "worker/routine.h"
#include "worker/wake.h"

PG_FUNCTION_INFO_V1(outbox_can_act_as);
PG_FUNCTION_INFO_V1(outbox_routine_role);

static int
hint_at_shape(RoutineShape shape)
{
	return errhint("Name a function or procedure that takes one argument of type %s%s.",
				   format_type_be(shape.argument),
				   shape.yields_json ? ", and returns jsonb, json or void" : "");
}

static HeapTuple
get_procedure(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	return tuple;
}

static Oid
result_type(Form_pg_proc form)
{
	if (form->prokind == PROKIND_PROCEDURE && form->prorettype == RECORDOID)
		return form->proargtypes.values[0];
	return form->prorettype;
}

Oid
routine_result_type(Oid function)
{
	HeapTuple tuple = get_procedure(function);
	Oid type = result_type((Form_pg_proc) GETSTRUCT(tuple));

	ReleaseSysCache(tuple);
	return type;
}

/* CALL wants a value for a procedure's OUT parameters too. */
static bool
has_out_parameters(HeapTuple tuple)
{
	Oid *types;
	char **names;
	char *modes;

	return get_func_arg_info(tuple, &types, &names, &modes) > 1;
}

static bool
has_shape(HeapTuple tuple, RoutineShape shape)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	Oid result;

	if (form->pronargs != 1 || form->proargtypes.values[0] != shape.argument || form->proretset)
		return false;
	if (form->prokind == PROKIND_PROCEDURE)
		return !has_out_parameters(tuple);
	if (form->prokind != PROKIND_FUNCTION)
		return false;

	result = result_type(form);
	if (shape.yields_json)
		return result == JSONBOID || result == JSONOID || result == VOIDOID;
	return result == VOIDOID || result == RECORDOID || get_typtype(result) != TYPTYPE_PSEUDO;
}

/* Returns the owner. */
static Oid
check_shape(Oid function, RoutineShape shape)
{
	HeapTuple tuple = get_procedure(function);
	Oid owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;

	if (!has_shape(tuple, shape))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("routine %s has the wrong arguments or result",
					   format_procedure_qualified(function)),
				hint_at_shape(shape));
	ReleaseSysCache(tuple);
	return owner;
}

static List *
split_name(const char *name)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(name), '.', &parts) || parts == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid routine name \"%s\"", name),
				errhint("Write it as in SQL, such as orders.create_order."));
	return parts;
}

static bool
has_argument_list(const char *typed)
{
	bool quoted = false;

	for (; *typed && (quoted || *typed != '('); typed++)
		quoted ^= *typed == '"';
	return *typed != '\0';
}

/* Failing one with the right argument, any of that name: it makes for a better error. */
static Oid
search_by_name(const char *typed, RoutineShape shape)
{
	List *names = NIL;
	ListCell *cell;
	Oid found = InvalidOid;

	foreach (cell, split_name(typed))
		names = lappend(names, makeString(lfirst(cell)));

	for (FuncCandidateList candidate =
			 FuncnameGetCandidates(names, -1, NIL, false, false, false, true);
		 candidate; candidate = candidate->next)
	{
		found = candidate->oid;
		if (candidate->nargs == 1 && candidate->args[0] == shape.argument)
			break;
	}
	return found;
}

char *
routine_resolve(const char *typed, RoutineShape shape)
{
	Oid function =
		has_argument_list(typed)
			? DatumGetObjectId(DirectFunctionCall1(regprocedurein, CStringGetDatum(typed)))
			: search_by_name(typed, shape);
	Oid schema;

	if (!OidIsValid(function))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("routine \"%s\" does not exist", typed), hint_at_shape(shape));
	check_shape(function, shape);

	schema = get_func_namespace(function);
	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("routine \"%s\" is temporary", typed),
				errhint("Other sessions will run it, so create it in an ordinary schema."));
	return quote_qualified_identifier(get_namespace_name(schema), get_func_name(function));
}

Routine
routine_parse(const char *stored, RoutineShape shape)
{
	List *parts = split_name(stored);

	if (list_length(parts) != 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("routine name \"%s\" is not of the form schema.name", stored));
	return (Routine){linitial(parts), lsecond(parts), shape};
}

static Oid
look_up(const Routine *routine, Oid *schema)
{
	Oid function;

	*schema = get_namespace_oid(routine->schema, true);
	function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(routine->name),
							   PointerGetDatum(buildoidvector(&routine->shape.argument, 1)),
							   ObjectIdGetDatum(*schema));
	if (!OidIsValid(function))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("routine %s(%s) does not exist",
					   quote_qualified_identifier(routine->schema, routine->name),
					   format_type_be(routine->shape.argument)),
				errhint("Create it again under that name."));
	return function;
}

/* An executor gets attributes such as SUPERUSER too, and those are not inherited. */
static bool
can_act_as(Oid member, Oid role)
{
	return has_privs_of_role(member, role) && compat_may_set_role(member, role);
}

Oid
routine_find(const Routine *routine, Oid role)
{
	Oid schema;
	Oid function = look_up(routine, &schema);
	Oid owner = check_shape(function, routine->shape);

	if (!can_act_as(owner, role))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("routine %s cannot run as role \"%s\"", format_procedure_qualified(function),
					   GetUserNameFromId(role, false)),
				errdetail("Its owner \"%s\" can change it, and lacks the privileges of that role "
						  "or cannot SET ROLE to it.",
						  GetUserNameFromId(owner, false)),
				errhint("Run it as its owner, or change its owner."));
	if (compat_schema_aclcheck(schema, role, ACL_USAGE) != ACLCHECK_OK ||
		compat_function_aclcheck(function, role, ACL_EXECUTE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("role \"%s\" may not execute routine %s", GetUserNameFromId(role, false),
					   format_procedure_qualified(function)),
				errhint("Grant it EXECUTE on the routine and USAGE on its schema."));
	return function;
}

bool
routine_may_act_as(const Routine *routine, Oid role)
{
	Oid schema;

	return can_act_as(check_shape(look_up(routine, &schema), routine->shape), role);
}

static bool
can_log_in(Oid role)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(role));
	bool can;

	if (!HeapTupleIsValid(tuple))
		return false;
	can = ((Form_pg_authid) GETSTRUCT(tuple))->rolcanlogin;
	ReleaseSysCache(tuple);
	return can;
}

bool
routine_role_can_connect(Oid role)
{
	return can_log_in(role) &&
		   compat_database_aclcheck(MyDatabaseId, role, ACL_CONNECT) == ACLCHECK_OK;
}

static void
check_can_connect(Oid role)
{
	if (!can_log_in(role))
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("cannot run code as role \"%s\", which is not permitted to log in",
					   GetUserNameFromId(role, false)),
				errhint("Name another role with run_as, or give this one LOGIN; "
						"it needs no password."));
	if (!routine_role_can_connect(role))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot run code as role \"%s\", which may not connect to this database",
					   GetUserNameFromId(role, false)),
				errhint("Name another role with run_as, or grant this one CONNECT."));
}

Oid
routine_executor_role(const char *role)
{
	Oid oid = get_role_oid(role, true);

	return OidIsValid(oid) ? oid : WAKE_NO_ROLE;
}

void
routine_report_unusable(const char *role)
{
	check_can_connect(get_role_oid(role, false));
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("an executor could not connect as role \"%s\"", role),
			errhint("The server log has the reason."));
}

/* The role that a routine which is being registered will run as. */
Datum
outbox_routine_role(PG_FUNCTION_ARGS)
{
	const char *name = TextDatumGetCString(arguments_require(fcinfo, 0, "routine"));
	Routine routine = routine_parse(name, (RoutineShape){.argument = PG_GETARG_OID(1)});
	Oid schema;
	Oid owner = check_shape(look_up(&routine, &schema), routine.shape);
	Oid role = PG_ARGISNULL(2) ? owner : get_role_oid(NameStr(*PG_GETARG_NAME(2)), false);

	/* An action or a destination can be made by hand, and the doctor puts its name into SQL. */
	if (strcmp(name, quote_qualified_identifier(routine.schema, routine.name)) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid routine name \"%s\"", name),
				errhint("Name it through saga.call(), saga.command() or outbox.handler()."));
	if (!can_act_as(caller_role(), role))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to have %s run as role \"%s\"",
					   quote_qualified_identifier(routine.schema, routine.name),
					   GetUserNameFromId(role, false)),
				errdetail("Only roles that have the privileges of that role, and can SET ROLE to "
						  "it, may ask for this."),
				errhint("Name a role of your own with run_as."));
	check_can_connect(role);
	routine_find(&routine, role);
	PG_RETURN_TEXT_P(cstring_to_text(GetUserNameFromId(role, false)));
}

Datum
outbox_can_act_as(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(can_act_as(PG_GETARG_OID(0), PG_GETARG_OID(1)));
}
