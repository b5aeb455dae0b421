/*
 * arguments.c
 *		Checks that SQL-callable functions share.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/arguments.h"
#include "common/json.h"

void
arguments_refuse_null(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("argument \"%s\" must not be null", name),
			errhint("Pass a value for \"%s\".", name));
}

Datum
arguments_require(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (PG_ARGISNULL(n))
		arguments_refuse_null(name);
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

/* Whether a value of type "given" is a string.  Raises unless it is that, or "wanted". */
static bool
is_spelt_out(Oid given, Oid wanted, const char *name)
{
	Oid base = given == wanted || !OidIsValid(given) ? given : getBaseType(given);

	if (base == TEXTOID || base == VARCHAROID || base == BPCHAROID ||
		(base == JSONOID && wanted == JSONBOID))
		return true;
	if (base != wanted)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("argument \"%s\" takes %s, not %s", name, format_type_be(wanted),
					   format_type_be(given)),
				errhint("Pass a value of that type, or a string that spells one."));
	return false;
}

static Datum
convert(Datum value, Oid given, Oid wanted, PGFunction input, const char *name)
{
	if (!is_spelt_out(given, wanted, name))
		return value;
	return DirectFunctionCall3(input, CStringGetDatum(TextDatumGetCString(value)),
							   ObjectIdGetDatum(wanted), Int32GetDatum(-1));
}

Jsonb *
arguments_json(FunctionCallInfo fcinfo, int n, const char *name)
{
	Datum value = arguments_require(fcinfo, n, name);

	if (is_spelt_out(get_fn_expr_argtype(fcinfo->flinfo, n), JSONBOID, name))
		return arguments_parse_json(value, name);
	return DatumGetJsonbP(value);
}

Interval *
arguments_interval(FunctionCallInfo fcinfo, int n, const char *name)
{
	return DatumGetIntervalP(convert(arguments_require(fcinfo, n, name),
									 get_fn_expr_argtype(fcinfo->flinfo, n), INTERVALOID,
									 interval_in, name));
}

pg_uuid_t *
arguments_uuid(FunctionCallInfo fcinfo, int n, const char *name)
{
	return DatumGetUUIDP(convert(arguments_require(fcinfo, n, name),
								 get_fn_expr_argtype(fcinfo->flinfo, n), UUIDOID, uuid_in, name));
}

pg_uuid_t *
arguments_uuids(FunctionCallInfo fcinfo, int n, const char *name, int *count)
{
	ArrayType *array = DatumGetArrayTypeP(arguments_require(fcinfo, n, name));
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	pg_uuid_t *ids = palloc(sizeof(pg_uuid_t) * ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)));
	Datum value;
	bool is_null;

	*count = 0;
	while (array_iterate(iterator, &value, &is_null))
	{
		CHECK_FOR_INTERRUPTS();
		if (is_null)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("argument \"%s\" must not hold a null", name),
					errhint("Pass an id in each of its elements."));
		ids[(*count)++] =
			*DatumGetUUIDP(convert(value, ARR_ELEMTYPE(array), UUIDOID, uuid_in, name));
	}
	return ids;
}
