/*
 * caller.c
 *		On whose behalf our SECURITY DEFINER functions work.
 *
 * Inside such a function, the server no longer knows who called it.  The
 * session's role will not do: a superuser's session runs other roles' code, in
 * their SECURITY DEFINER functions, indexes and materialized views.
 *
 * So a function that must know is declared twice.  "name" is one of the C
 * functions below, which notes the current user and calls "_do_name", a
 * SECURITY DEFINER function with the same arguments and result.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "parser/parse_func.h"
#include "utils/lsyscache.h"

#include "common/caller.h"

PG_FUNCTION_INFO_V1(outbox_caller);
PG_FUNCTION_INFO_V1(outbox_on_behalf);
PG_FUNCTION_INFO_V1(outbox_on_behalf_discreetly);

static Oid caller = InvalidOid;

Oid
caller_role(void)
{
	if (!OidIsValid(caller))
		elog(ERROR, "the caller was not noted");
	return caller;
}

Datum
outbox_caller(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(caller_role());
}

static Oid
find_body(Oid function)
{
	const char *name = get_func_name(function);
	char *schema = get_namespace_name(get_func_namespace(function));
	char *body = psprintf("_do_%s", name + (name[0] == '_'));
	Oid *types;
	int count;

	get_func_signature(function, &types, &count);
	return LookupFuncName(list_make2(makeString(schema), makeString(body)), count, types, false);
}

Datum
outbox_on_behalf(PG_FUNCTION_ARGS)
{
	FmgrInfo *own = fcinfo->flinfo;
	Oid outer = caller;
	Datum result;

	if (own->fn_extra == NULL)
	{
		FmgrInfo *body = MemoryContextAlloc(own->fn_mcxt, sizeof(FmgrInfo));

		fmgr_info_cxt(find_body(own->fn_oid), body, own->fn_mcxt);
		own->fn_extra = body;
	}

	/* A body runs no user's code, so a call from within it is still for the same role. */
	if (!OidIsValid(outer))
		caller = GetUserId();
	fcinfo->flinfo = own->fn_extra;
	PG_TRY();
	{
		result = FunctionCallInvoke(fcinfo);
	}
	PG_FINALLY();
	{
		fcinfo->flinfo = own;
		caller = outer;
	}
	PG_END_TRY();
	return result;
}

void
caller_keep_statement_out_of_log(void *arg)
{
	errhidestmt(true);
	errhidecontext(true);
}

/* For a function that takes a destination. */
Datum
outbox_on_behalf_discreetly(PG_FUNCTION_ARGS)
{
	ErrorContextCallback discretion = {error_context_stack, caller_keep_statement_out_of_log, NULL};
	Datum result;

	error_context_stack = &discretion;
	result = outbox_on_behalf(fcinfo);
	error_context_stack = discretion.previous;
	return result;
}
