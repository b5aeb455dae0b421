/*
 * arguments.c
 *		Checks that SQL-callable functions share.
 */
#include "postgres.h"

#include "common/arguments.h"
#include "common/json.h"

Datum
arguments_require(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name),
				errhint("Pass a value for \"%s\".", name));
	return PG_GETARG_DATUM(n);
}

static void
hint_at_json(void *name)
{
	if (geterrcode() == ERRCODE_INVALID_TEXT_REPRESENTATION)
		errhint("Argument \"%s\" must be JSON. To pass plain text, wrap it in to_jsonb().",
				(const char *) name);
	else if (geterrcode() == ERRCODE_UNTRANSLATABLE_CHARACTER ||
			 geterrcode() == ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE)
		errhint("Argument \"%s\" must be JSON that jsonb can hold. Encode this value as a string, "
				"such as in base64.",
				(const char *) name);
}

Jsonb *
arguments_parse_json(Datum json, const char *name)
{
	Slice unparsed = slice_of_text(DatumGetTextPP(json));
	ErrorContextCallback hint = {error_context_stack, hint_at_json, unconstify(char *, name)};
	Jsonb *parsed;

	json_check_limits(unparsed.len, 0);
	error_context_stack = &hint;
	parsed = json_parse(unparsed);
	error_context_stack = hint.previous;
	return parsed;
}
