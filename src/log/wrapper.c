/*
 * wrapper.c
 *		The log as a foreign table, which lets a query's conditions and order reach the scan.
 *
 * A condition only narrows what is read.  The executor still checks them all.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "log/gate.h"
#include "log/scan.h"
#include "log/summary.h"

/* For the planner, since a cached plan outlasts any true figure. */
#define ASSUMED_MESSAGES 100000

PG_FUNCTION_INFO_V1(outbox_wrapper);

/* What a condition says of a value.  One on "seq" is its B-tree strategy instead. */
enum
{
	USELESS = InvalidStrategy,
	IS_ID = BTMaxStrategyNumber + 1,
	IS_KEY,
	IS_TOPIC,
};

/* The members of a plan's fdw_private. */
enum
{
	PLAN_BACKWARD,
	PLAN_MEANINGS, /* one for each of fdw_exprs */
};

typedef struct Reader
{
	bool backward;
	List *meanings;
	List *values;
	int64 durable; /* -1 until it is needed */
	MemoryContext context;
	LogScan *scan; /* NULL until a row is asked for */
} Reader;

/* The column of this table that the expression is, or -1. */
static int
column_of(RelOptInfo *rel, Node *expression)
{
	Var *var = (Var *) expression;

	return IsA(var, Var) && (Index) var->varno == rel->relid && var->varlevelsup == 0
			   ? var->varattno - 1
			   : -1;
}

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	Relation opened = table_open(table, NoLock);
	static const Oid types[MESSAGE_COLUMNS] = {INT8OID, UUIDOID, TEXTOID, TEXTOID,
											   TEXTOID, TEXTOID, TEXTOID, TIMESTAMPTZOID};
	bool fits = RelationGetNumberOfAttributes(opened) == MESSAGE_COLUMNS;

	for (int i = 0; fits && i < MESSAGE_COLUMNS; i++)
		fits = TupleDescAttr(RelationGetDescr(opened), i)->atttypid == types[i];
	if (!fits)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_DATA_TYPE),
				errmsg("foreign table \"%s\" does not have the columns of the log",
					   RelationGetRelationName(opened)),
				errhint("Use the view outbox.messages."));
	table_close(opened, NoLock);

	rel->tuples = ASSUMED_MESSAGES;
	set_baserel_size_estimates(root, rel);
}

static bool
is_by_seq(RelOptInfo *rel, PathKey *order)
{
	ListCell *cell;

	if (order->pk_opfamily != INTEGER_BTREE_FAM_OID)
		return false;
	foreach (cell, order->pk_eclass->ec_members)
		if (column_of(rel, (Node *) lfirst_node(EquivalenceMember, cell)->em_expr) == MESSAGE_SEQ)
			return true;
	return false;
}

static void
add_paths(PlannerInfo *root, RelOptInfo *rel, Oid table)
{
	PathKey *order = root->query_pathkeys ? linitial(root->query_pathkeys) : NULL;
	bool sorted = order && is_by_seq(rel, order);
	Cost cost = rel->tuples * (cpu_tuple_cost + rel->baserestrictcost.per_tuple);
	List *private = list_make1(makeBoolean(sorted && compat_pathkey_descends(order)));

	add_path(rel, (Path *) compat_foreign_path(root, rel, cost, sorted ? list_make1(order) : NIL,
											   private));
}

static int
meaning_of(int column, Oid operator, Oid collation)
{
	if (column == MESSAGE_SEQ)
		return get_op_opfamily_strategy(operator, INTEGER_BTREE_FAM_OID);
	if (column == MESSAGE_ID && get_opcode(operator) == F_UUID_EQ)
		return IS_ID;
	if ((column == MESSAGE_TOPIC || column == MESSAGE_KEY) && get_opcode(operator) == F_TEXTEQ &&
		OidIsValid(collation) && get_collation_isdeterministic(collation))
		return column == MESSAGE_KEY ? IS_KEY : IS_TOPIC;
	return USELESS;
}

/* Does it compare a column with a value that is known when the scan starts? */
static int
examine(RelOptInfo *rel, Expr *condition, Node **value)
{
	OpExpr *comparison = (OpExpr *) condition;
	Oid operator;
	int column;

	if (!is_opclause(condition) || list_length(comparison->args) != 2)
		return USELESS;
	operator = comparison->opno;
	column = column_of(rel, linitial(comparison->args));
	*value = lsecond(comparison->args);
	if (column < 0)
	{
		operator = get_commutator(operator);
		column = column_of(rel, *value);
		*value = linitial(comparison->args);
	}
	if (contain_var_clause(*value) || contain_volatile_functions(*value) ||
		contain_subplans(*value))
		return USELESS;
	return meaning_of(column, operator, comparison->inputcollid);
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *rel, Oid table, ForeignPath *path, List *targets,
		  List *restrictions, Plan *outer)
{
	List *conditions = extract_actual_clauses(restrictions, false);
	List *meanings = NIL;
	List *values = NIL;
	ListCell *cell;

	foreach (cell, conditions)
	{
		Node *value;
		int meaning = examine(rel, lfirst(cell), &value);

		if (meaning != USELESS)
		{
			meanings = lappend_int(meanings, meaning);
			values = lappend(values, value);
		}
	}
	return make_foreignscan(targets, conditions, rel->relid, values,
							list_make2(linitial(path->fdw_private), meanings), NIL, NIL, outer);
}

static void
begin(ForeignScanState *node, int flags)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Reader *reader = palloc(sizeof(Reader));

	*reader = (Reader){
		.backward = boolVal(list_nth(plan->fdw_private, PLAN_BACKWARD)),
		.meanings = list_nth(plan->fdw_private, PLAN_MEANINGS),
		.values = ExecInitExprList(plan->fdw_exprs, &node->ss.ps),
		.durable = -1,
		.context =
			AllocSetContextCreate(CurrentMemoryContext, "outbox_saga log", ALLOCSET_DEFAULT_SIZES),
	};
	node->fdw_state = reader;
}

static void
narrow_by_seq(LogScan *scan, int strategy, Datum value, Oid type)
{
	int64 seq = type == INT2OID	  ? DatumGetInt16(value)
				: type == INT4OID ? DatumGetInt32(value)
								  : DatumGetInt64(value);

	seq = Max(seq, 0);
	if (strategy <= BTEqualStrategyNumber)
		scan->limit = Min(scan->limit, strategy == BTLessStrategyNumber ? seq - 1 : seq);
	if (strategy >= BTEqualStrategyNumber)
		scan_seek(scan, Max(scan->position, strategy == BTGreaterStrategyNumber ? seq : seq - 1));
}

static void
narrow(LogScan *scan, int meaning, ExprState *expression, ExprContext *context)
{
	bool isnull;
	Datum value = ExecEvalExprSwitchContext(expression, context, &isnull);

	if (isnull)
		scan->limit = 0;
	else if (meaning == IS_ID)
	{
		scan_look_for_id(scan, DatumGetUUIDP(value));
		scan_seek(scan, Max(scan->position, scan_position_before_id(DatumGetUUIDP(value))));
	}
	else if (meaning == IS_KEY || meaning == IS_TOPIC)
	{
		Slice field = slice_of_text(DatumGetTextPCopy(value));
		Slice clue = message_clue(field, false);

		if (clue.len > scan->clue.len)
			scan->clue = clue;
		if (meaning == IS_KEY || scan->terms == NIL)
			scan->terms = summary_term(field);
	}
	else
		narrow_by_seq(scan, meaning, value, exprType((Node *) expression->expr));
}

static void
start_scan(ForeignScanState *node, Reader *reader)
{
	MemoryContext caller = MemoryContextSwitchTo(reader->context);
	ListCell *meaning;
	ListCell *value;

	if (reader->durable < 0)
		reader->durable = gate_limit();
	reader->scan = scan_begin(0, node->ss.ps.state->es_snapshot);
	reader->scan->skip_holes = true;
	reader->scan->limit = reader->durable;
	forboth (meaning, reader->meanings, value, reader->values)
		narrow(reader->scan, lfirst_int(meaning), lfirst(value), node->ss.ps.ps_ExprContext);
	MemoryContextSwitchTo(caller);
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);
	Reader *reader = node->fdw_state;
	Message message;

	if (reader->scan == NULL)
		start_scan(node, reader);
	while ((reader->backward ? scan_previous : scan_next)(reader->scan, &message))
	{
		if (message.origin != MESSAGE_ADDRESSED)
		{
			message_columns(&message, false, slot->tts_values, slot->tts_isnull);
			return ExecStoreVirtualTuple(slot);
		}
	}
	return slot;
}

static void
stop_scan(ForeignScanState *node)
{
	Reader *reader = node->fdw_state;

	if (reader->scan)
		scan_end(reader->scan);
	reader->scan = NULL;
	MemoryContextReset(reader->context);
}

Datum
outbox_wrapper(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_paths;
	routine->GetForeignPlan = make_plan;
	routine->BeginForeignScan = begin;
	routine->IterateForeignScan = next_row;
	routine->ReScanForeignScan = stop_scan;
	routine->EndForeignScan = stop_scan;
	PG_RETURN_POINTER(routine);
}
