/*
 * condition.c
 *		Conditions on rows, which users give as SQL text.
 *
 * As a WHEN clause, a condition follows renames, is dumped, and can do no more
 * than any trigger of the table's owner.  But one text must serve every event,
 * so we resolve bare column names and the row that an event lacks.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"

#include "capture/condition.h"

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

	trigger->condition =
		trigger->event == TRIGGER_TYPE_UPDATE ? condition : null_out_row(condition, &absent);
	trigger->range_table = state->p_rtable;
	free_parsestate(state);
}
