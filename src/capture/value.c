/*
 * value.c
 *		Writing a value of any type as JSON, whatever the session's settings.
 *
 * The result is that of to_jsonb() under default settings in UTC, except that
 * casts to json are ignored: a type's owner could run any code through one, as
 * whoever writes the table.  Output functions can only come from a superuser.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/datetime.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "capture/embed.h"
#include "capture/value.h"
#include "common/id.h"
#include "common/json.h"

/* Room for any number, time or interval that we format ourselves. */
#define SCRATCH_BYTES (MAXDATELEN + 1)

typedef enum ValueShape
{
	SHAPE_STRING,
	SHAPE_NUMBER,
	SHAPE_BOOLEAN,
	SHAPE_JSON,
	SHAPE_JSONB,
	SHAPE_ARRAY,
	SHAPE_RECORD,
} ValueShape;

typedef struct Field
{
	char *name; /* NULL if it was dropped */
	ValueType *type;
} Field;

struct ValueType
{
	Oid oid; /* never a domain */
	ValueShape shape;
	bool needs_settings; /* it, or a part of it, has output that may depend on them */
	FmgrInfo output;
	ValueType *element; /* of an array */
	TupleDesc record;	/* of a composite type, with a field for each attribute */
	Field *fields;
};

static void write_value(StringInfo out, ValueType *type, Datum value, int depth);

int
value_fix_settings(void)
{
	static const char *const settings[][2] = {
		{"DateStyle", "ISO"},		   {"IntervalStyle", "postgres"},	 {"TimeZone", "UTC"},
		{"bytea_output", "hex"},	   {"extra_float_digits", "1"},		 {"lc_monetary", "C"},
		{"search_path", "pg_catalog"}, {"quote_all_identifiers", "off"},
	};
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

void
value_restore_settings(int level)
{
	AtEOXact_GUC(true, level);
}

static void
describe_record(ValueType *type, bool big_numbers_as_text)
{
	type->shape = SHAPE_RECORD;
	type->record = lookup_rowtype_tupdesc_copy(type->oid, -1);
	type->fields = palloc0(type->record->natts * sizeof(Field));
	for (int i = 0; i < type->record->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(type->record, i);

		if (attribute->attisdropped)
			continue;
		type->fields[i] = (Field){NameStr(attribute->attname),
								  value_type(attribute->atttypid, big_numbers_as_text)};
		type->needs_settings |= type->fields[i].type->needs_settings;
	}
}

ValueType *
value_type(Oid oid, bool big_numbers_as_text)
{
	ValueType *type = palloc0(sizeof(ValueType));
	Oid output;
	bool is_varlena;

	check_stack_depth();
	type->oid = getBaseType(oid);
	getTypeOutputInfo(type->oid, &output, &is_varlena);
	fmgr_info(output, &type->output);

	switch (type->oid)
	{
		case BOOLOID:
			type->shape = SHAPE_BOOLEAN;
			break;
		case INT2OID:
		case INT4OID:
		case FLOAT4OID:
		case FLOAT8OID:
			type->shape = SHAPE_NUMBER;
			break;
		case INT8OID:
		case NUMERICOID:
			type->shape = big_numbers_as_text ? SHAPE_STRING : SHAPE_NUMBER;
			break;
		case JSONOID:
			type->shape = SHAPE_JSON;
			break;
		case JSONBOID:
			type->shape = SHAPE_JSONB;
			break;

		/* format_scalar() knows these, or else their output heeds no setting. */
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case UUIDOID:
		case BYTEAOID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case INTERVALOID:
		case TIMEOID:
		case TIMETZOID:
		case NAMEOID:
		case OIDOID:
		case INETOID:
		case CIDROID:
		case TSVECTOROID:
			break;

		default:
			if (type_is_array(type->oid))
			{
				type->shape = SHAPE_ARRAY;
				type->element = value_type(get_element_type(type->oid), big_numbers_as_text);
				type->needs_settings = type->element->needs_settings;
			}
			else if (type_is_rowtype(type->oid))
				describe_record(type, big_numbers_as_text);
			else
				type->needs_settings = !type_is_enum(type->oid);
	}
	return type;
}

static Slice
format_bytes(Slice bytes)
{
	char *hex;

	json_check_limits((int64) bytes.len * 2, 0);
	hex = palloc(2 + (Size) bytes.len * 2);
	hex[0] = '\\';
	hex[1] = 'x';
	return (Slice){hex, 2 + (int) hex_encode(bytes.data, bytes.len, hex + 2)};
}

static Slice
format_scalar(ValueType *type, Datum value, char *scratch)
{
	static const int utc = 0;
	struct pg_itm interval;

	switch (type->oid)
	{
		case BOOLOID:
			return slice_of_cstring(DatumGetBool(value) ? "true" : "false");
		case INT2OID:
			return (Slice){scratch, pg_ltoa(DatumGetInt16(value), scratch)};
		case INT4OID:
			return (Slice){scratch, pg_ltoa(DatumGetInt32(value), scratch)};
		case INT8OID:
			return (Slice){scratch, pg_lltoa(DatumGetInt64(value), scratch)};
		case FLOAT4OID:
			return (Slice){scratch, float_to_shortest_decimal_bufn(DatumGetFloat4(value), scratch)};
		case FLOAT8OID:
			return (Slice){scratch,
						   double_to_shortest_decimal_bufn(DatumGetFloat8(value), scratch)};
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return slice_of_text(DatumGetTextPP(value));
		case BYTEAOID:
			return format_bytes(slice_of_text(DatumGetByteaPP(value)));
		case UUIDOID:
			id_format(DatumGetUUIDP(value), scratch);
			return (Slice){scratch, ID_TEXT_LEN};
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return slice_of_cstring(JsonEncodeDateTime(scratch, value, type->oid, &utc));
		case INTERVALOID:
			if (compat_interval_is_infinite(DatumGetIntervalP(value)))
				break;
			interval2itm(*DatumGetIntervalP(value), &interval);
			EncodeInterval(&interval, INTSTYLE_POSTGRES, scratch);
			return slice_of_cstring(scratch);
		default:
			break;
	}
	return slice_of_cstring(OutputFunctionCall(&type->output, value));
}

static void
write_scalar(StringInfo out, ValueType *type, Datum value)
{
	char scratch[SCRATCH_BYTES];
	Slice text = format_scalar(type, value, scratch);

	json_check_limits((int64) out->len + text.len, 0);

	/* NaN and Infinity, which JSON has no numbers for, end in a letter. */
	if (type->shape == SHAPE_BOOLEAN ||
		(type->shape == SHAPE_NUMBER && isdigit((unsigned char) text.data[text.len - 1])))
		slice_append(out, text);
	else
		json_write_string(out, text);
}

static void
write_dimension(StringInfo out, ValueType *element, ArrayIterator elements, const int *lengths,
				int dimensions, int depth)
{
	appendStringInfoCharMacro(out, '[');
	for (int i = 0; dimensions > 0 && i < lengths[0]; i++)
	{
		Datum value;
		bool isnull;

		CHECK_FOR_INTERRUPTS();
		if (i > 0)
			appendStringInfoCharMacro(out, ',');
		if (dimensions > 1)
			write_dimension(out, element, elements, lengths + 1, dimensions - 1, depth + 1);
		else if (array_iterate(elements, &value, &isnull) && !isnull)
			write_value(out, element, value, depth + 1);
		else
			appendStringInfoString(out, "null");
	}
	appendStringInfoCharMacro(out, ']');
}

static void
write_array(StringInfo out, ValueType *type, ArrayType *array, int depth)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);

	write_dimension(out, type->element, elements, ARR_DIMS(array), ARR_NDIM(array), depth);
	array_free_iterator(elements);
}

static void
write_record(StringInfo out, ValueType *type, HeapTupleHeader header, int depth)
{
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	int empty;

	check_stack_depth();
	appendStringInfoCharMacro(out, '{');
	empty = out->len;
	for (int i = 0; i < type->record->natts; i++)
	{
		Datum value;
		bool isnull;

		if (type->fields[i].name == NULL)
			continue;
		if (out->len > empty)
			appendStringInfoCharMacro(out, ',');
		json_write_string(out, slice_of_cstring(type->fields[i].name));
		appendStringInfoCharMacro(out, ':');
		value = heap_getattr(&tuple, i + 1, type->record, &isnull);
		if (isnull)
			appendStringInfoString(out, "null");
		else
			write_value(out, type->fields[i].type, value, depth + 1);
	}
	appendStringInfoCharMacro(out, '}');
}

static void
write_value(StringInfo out, ValueType *type, Datum value, int depth)
{
	switch (type->shape)
	{
		case SHAPE_JSON:
			embed_json(out, slice_of_text(DatumGetTextPP(value)), depth);
			break;
		case SHAPE_JSONB:
			embed_jsonb(out, DatumGetJsonbP(value), depth);
			break;
		case SHAPE_ARRAY:
			write_array(out, type, DatumGetArrayTypeP(value), depth);
			break;
		case SHAPE_RECORD:
			write_record(out, type, DatumGetHeapTupleHeader(value), depth);
			break;
		default:
			write_scalar(out, type, value);
	}
	json_check_limits(out->len, depth);
}

void
value_write(StringInfo out, ValueType *type, Datum value, int depth)
{
	int start = out->len;
	int level = type->needs_settings ? value_fix_settings() : 0;

	write_value(out, type, value, depth);
	if (type->needs_settings)
		value_restore_settings(level);
	embed_limit_values(out, start);
}

Slice
value_text(ValueType *type, Datum value)
{
	StringInfoData json;

	if (type->shape == SHAPE_STRING || type->shape == SHAPE_NUMBER)
	{
		int level = type->needs_settings ? value_fix_settings() : 0;
		Slice text = format_scalar(type, value, palloc(SCRATCH_BYTES));

		if (type->needs_settings)
			value_restore_settings(level);
		return text;
	}
	initStringInfo(&json);
	value_write(&json, type, value, 0);
	return slice_of_buffer(&json);
}
