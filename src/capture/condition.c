/*
 * condition.c
 *		Conditions on rows, which users give as SQL text.
 *
 * As a WHEN clause, a condition follows renames, is dumped, and can do no more
 * than any trigger of the table's owner.  But one text must serve every event,
 * so we resolve bare column names and the row that an event lacks.
 *
 * If the server evaluated the clause, an error in it would fail the write.  So
 * it is stored as "true OR condition", of which the planner drops the second
 * part unseen, and the trigger's function evaluates that in a subtransaction.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "capture/condition.h"
#include "common/subtransaction.h"
#include "compat.h"

/* One trigger's condition, for the length of a statement. */
typedef struct Filter
{
	TriggerData *trigger;
	bool holds;
	bool has_warned;

	MemoryContext context; /* of the rest, which an error may leave in any state */
	ExprContext *rows;	   /* NULL until it is prepared */
	ExprState *test;
} Filter;

/* An error's position is one in the condition, not in the statement that passed it. */
static void
point_into_condition(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
}

Node *
condition_parse(const char *text, const char *argument)
{
	ErrorContextCallback context = {error_context_stack, point_into_condition, pstrdup(text)};
	SelectStmt *select;
	List *targets;

	error_context_stack = &context;
	select = (SelectStmt *) linitial_node(RawStmt, raw_parser(text, RAW_PARSE_PLPGSQL_EXPR))->stmt;
	error_context_stack = context.previous;

	/* That mode takes all the clauses of a SELECT. */
	targets = select->targetList;
	select->targetList = NIL;
	if (list_length(targets) != 1 || linitial_node(ResTarget, targets)->name != NULL ||
		!equal(select, makeNode(SelectStmt)))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("%s \"%s\" is not a single expression", argument, text),
				errhint("Write what would follow WHERE, as in \"total > 100\"."));
	return linitial_node(ResTarget, targets)->val;
}

static void
add_row(ParseState *state, Relation rel, const char *name, bool has_bare_names)
{
	addNSItemToQuery(state,
					 addRangeTableEntryForRelation(state, rel, AccessShareLock,
												   makeAlias(name, NIL), false, false),
					 false, true, has_bare_names);
}

static Node *
null_out_row(Node *node, void *varno)
{
	if (node && IsA(node, Var) && ((Var *) node)->varno == *(int *) varno)
		return (Node *) makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
	return expression_tree_mutator(node, null_out_row, varno);
}

void
condition_attach(OurTrigger *trigger, Relation rel, const char *text)
{
	ErrorContextCallback context = {error_context_stack, point_into_condition, pstrdup(text)};
	Node *condition = condition_parse(text, "condition");
	ParseState *state = make_parsestate(NULL);
	bool deleting = trigger->event == TRIGGER_TYPE_DELETE;
	int absent = deleting ? PRS2_NEW_VARNO : PRS2_OLD_VARNO;

	/* In the order of PRS2_OLD_VARNO and PRS2_NEW_VARNO. */
	state->p_sourcetext = text;
	add_row(state, rel, "old", deleting);
	add_row(state, rel, "new", !deleting);

	error_context_stack = &context;
	condition = transformWhereClause(state, condition, EXPR_KIND_TRIGGER_WHEN, "condition");
	assign_expr_collations(state, condition);
	error_context_stack = context.previous;

	if (trigger->event != TRIGGER_TYPE_UPDATE)
		condition = null_out_row(condition, &absent);
	trigger->condition = (Node *) make_orclause(list_make2(makeBoolConst(true, false), condition));
	trigger->range_table = state->p_rtable;
	free_parsestate(state);
}

/* Any other clause is a user's own, which the server has found true. */
static Node *
stored_condition(const Trigger *trigger)
{
	Node *clause = stringToNode(trigger->tgqual);

	if (!is_orclause(clause) ||
		!equal(linitial(((BoolExpr *) clause)->args), makeBoolConst(true, false)))
		return makeBoolConst(true, false);
	return (Node *) make_orclause(list_delete_first(((BoolExpr *) clause)->args));
}

static void
prepare(Filter *filter)
{
	MemoryContext caller = MemoryContextSwitchTo(filter->context);
	Node *condition = stored_condition(filter->trigger->tg_trigger);

	condition = compat_expand_generated(condition, filter->trigger->tg_relation, PRS2_OLD_VARNO);
	condition = compat_expand_generated(condition, filter->trigger->tg_relation, PRS2_NEW_VARNO);
	ChangeVarNodes(condition, PRS2_OLD_VARNO, INNER_VAR, 0);
	ChangeVarNodes(condition, PRS2_NEW_VARNO, OUTER_VAR, 0);
	filter->test = ExecInitQual(list_make1(expression_planner((Expr *) condition)), NULL);
	filter->rows = CreateStandaloneExprContext();
	MemoryContextSwitchTo(caller);
}

static void
evaluate(void *arg)
{
	Filter *filter = arg;
	TriggerData *trigger = filter->trigger;

	if (filter->rows == NULL)
		prepare(filter);
	filter->rows->ecxt_innertuple = trigger->tg_trigslot;
	filter->rows->ecxt_outertuple =
		TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newslot : trigger->tg_trigslot;
	filter->holds = ExecQualAndReset(filter->test, filter->rows);
}

static Filter *
filter_of_statement(FmgrInfo *function)
{
	if (function->fn_extra == NULL)
	{
		Filter *filter = MemoryContextAllocZero(function->fn_mcxt, sizeof(Filter));

		filter->context =
			AllocSetContextCreate(function->fn_mcxt, "outbox_saga condition", ALLOCSET_SMALL_SIZES);
		function->fn_extra = filter;
	}
	return function->fn_extra;
}

bool
condition_holds(FunctionCallInfo fcinfo)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Filter *filter;
	ErrorData *error;

	if (trigger->tg_trigger->tgqual == NULL)
		return true;
	filter = filter_of_statement(fcinfo->flinfo);
	filter->trigger = trigger;
	error = subtransaction_try(evaluate, filter);
	if (error == NULL)
		return filter->holds;
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);

	filter->rows = NULL;
	MemoryContextReset(filter->context);
	if (!filter->has_warned)
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("could not evaluate the capture condition of table \"%s\": %s",
					   RelationGetRelationName(trigger->tg_relation), error->message),
				errdetail("This statement publishes each row for which the condition fails."),
				errhint("Call outbox.capture() with a condition that raises no error."));
	filter->has_warned = true;
	return true;
}
