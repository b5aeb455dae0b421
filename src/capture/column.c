/*
 * column.c
 *		Reading a table's columns into payloads and keys.
 */
#include "postgres.h"

#include "catalog/pg_constraint.h"
#include "common/sha2.h"
#include "parser/parse_relation.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "capture/column.h"
#include "common/json.h"
#include "log/message.h"

Column *
column_find(TupleDesc desc, const char *name, bool big_numbers_as_text)
{
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		StringInfoData label;
		Column *column;

		if (attribute->attisdropped || compat_attribute_is_virtual(attribute) ||
			strcmp(NameStr(attribute->attname), name) != 0)
			continue;

		initStringInfo(&label);
		json_write_string(&label, slice_of_cstring(name));
		appendStringInfoChar(&label, ':');

		column = palloc(sizeof(Column));
		column->number = (AttrNumber) (i + 1);
		column->base_type = getBaseType(attribute->atttypid);
		column->label = slice_of_cstring(pstrdup(label.data));
		column->type = value_type(attribute->atttypid, big_numbers_as_text);
		pfree(label.data);
		return column;
	}
	return NULL;
}

List *
column_find_all(TupleDesc desc, List *names)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, names)
	{
		Column *column = column_find(desc, strVal(lfirst(cell)), false);

		if (column)
			columns = lappend(columns, column);
	}
	return columns;
}

/* From the catalog, so that a write to a partition takes no lock on its root. */
List *
column_primary_key(Oid relid)
{
	List *names = NIL;
	Oid constraint;
	HeapTuple tuple;
	ArrayType *numbers;
	bool isnull;

	get_primary_key_attnos(relid, true, &constraint);
	tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint));
	if (!HeapTupleIsValid(tuple))
		return NIL;

	numbers =
		DatumGetArrayTypeP(SysCacheGetAttr(CONSTROID, tuple, Anum_pg_constraint_conkey, &isnull));
	for (int i = 0; i < ARR_DIMS(numbers)[0]; i++)
		names = lappend(
			names, makeString(get_attname(relid, ((int16 *) ARR_DATA_PTR(numbers))[i], false)));
	ReleaseSysCache(tuple);
	return names;
}

/* The name as it is stored, or failing that, as SQL would read it. */
String *
column_resolve(Relation rel, const char *given, const char *argument)
{
	char *name = pstrdup(given);
	List *identifiers;

	if (attnameAttNum(rel, name, false) == InvalidAttrNumber &&
		SplitIdentifierString(pstrdup(given), ',', &identifiers) && list_length(identifiers) == 1)
		name = linitial(identifiers);

	if (attnameAttNum(rel, name, false) == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", given,
					   RelationGetRelationName(rel)),
				errhint("Name one of the table's columns in \"%s\".", argument));
	if (strcmp(argument, "exclude") != 0 && !column_find(RelationGetDescr(rel), name, false))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot publish virtual generated column \"%s\"", name),
				errhint("Name a stored column in \"%s\".", argument));
	return makeString(name);
}

void
column_write(StringInfo out, const Column *column, TupleTableSlot *row, int depth)
{
	bool isnull;
	Datum value = slot_getattr(row, column->number, &isnull);

	if (isnull)
		appendStringInfoString(out, "null");
	else
		value_write(out, column->type, value, depth);
}

Slice
column_text(const Column *column, TupleTableSlot *row)
{
	bool isnull;
	Datum value = slot_getattr(row, column->number, &isnull);

	return isnull ? (Slice){0} : value_text(column->type, value);
}

static Slice
digest(Slice key)
{
	Slice hash =
		slice_of_text(DatumGetByteaPP(DirectFunctionCall1(sha256_bytea, slice_to_text(key))));
	char *hex = palloc(PG_SHA256_DIGEST_STRING_LENGTH);

	return (Slice){hex, (int) hex_encode(hash.data, hash.len, hex)};
}

Slice
column_key(List *columns, TupleTableSlot *row)
{
	Slice key = {0};

	if (list_length(columns) == 1)
		key = column_text(linitial(columns), row);
	else if (columns != NIL)
	{
		StringInfoData array;
		ListCell *cell;

		initStringInfo(&array);
		foreach (cell, columns)
		{
			appendStringInfoChar(&array, array.len == 0 ? '[' : ',');
			column_write(&array, lfirst(cell), row, 1);
		}
		appendStringInfoChar(&array, ']');
		key = slice_of_buffer(&array);
	}
	return key.len > MESSAGE_MAX_KEY_BYTES ? digest(key) : key;
}
