/*
 * result.c
 *		What a step may add to its saga's data.
 */
#include "postgres.h"

#include "common/arguments.h"
#include "common/json.h"
#include "saga/result.h"

Jsonb *
result_check(Jsonb *result)
{
	StringInfoData text;

	initStringInfo(&text);
	json_write_jsonb(&text, &result->root, 1);
	json_check_limits(text.len, 0);
	pfree(text.data);
	return result;
}

Jsonb *
result_argument(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : result_check(arguments_json(fcinfo, n, "data"));
}
