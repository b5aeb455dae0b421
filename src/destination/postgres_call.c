/*
 * postgres_call.c
 *		A shipment as a transaction in another database.
 *
 * It is one pipeline, and so one round trip, whose end commits.  It leaves
 * nothing behind in the session, which a pooler may therefore share.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "common/backoff.h"
#include "common/json.h"
#include "destination/envelope.h"
#include "destination/postgres_call.h"
#include "log/attributes.h"

/* To cancel a query is to wait for a new connection, so the far end is told when to stop. */
#define SET_TIMEOUT "SELECT pg_catalog.set_config('statement_timeout', $1, true)"

#define RECEIVE "SELECT inbox.receive($1)"
#define EXECUTE                                                                                                        \
	"SELECT reply FROM saga.execute($1) reply WHERE pg_catalog.octet_length(reply::pg_catalog.text) <= " CppAsString2( \
		DESTINATION_MAX_REPLY_BYTES)

/* SQLSTATEs, or their classes. */
typedef struct Verdict
{
	const char *prefix;
	AnswerOutcome outcome;
	bool unless_in_routine; /* where it is the fault of one command's code */
} Verdict;

/* The first that fits decides.  Any other error is the fault of what was sent. */
static const Verdict verdicts[] = {
	{"08", OUTCOME_UNAVAILABLE, true},	  /* connection exception, such as a pooler's */
	{"25006", OUTCOME_UNAVAILABLE, true}, /* read-only */
	{"3F000", OUTCOME_UNAVAILABLE, true}, /* no such schema */
	{"42501", OUTCOME_UNAVAILABLE, true}, /* no privilege */
	{"42883", OUTCOME_UNAVAILABLE, true}, /* no such function */
	{"53200", OUTCOME_DOUBTFUL, false},	  /* out of memory */
	{"53", OUTCOME_UNAVAILABLE, false},	  /* out of anything else */
	{"55000", OUTCOME_UNAVAILABLE, true}, /* the library is not preloaded */
	{"55P03", OUTCOME_DOUBTFUL, false},	  /* lock timeout */
	{"57014", OUTCOME_DOUBTFUL, false},	  /* statement timeout */
	{"57", OUTCOME_UNAVAILABLE, false},	  /* shutting down */
	{"58", OUTCOME_UNAVAILABLE, false},	  /* I/O error */
	{"XX", OUTCOME_DOUBTFUL, false},	  /* internal error */
};

/* Where a forwarded message comes back to its publisher, this member makes the inbox look. */
static void
mark_as_forwarded(StringInfo json, const Message *message)
{
	char id[ID_TEXT_LEN];

	json->len--;
	appendStringInfoString(json, ",\"" ATTRIBUTE_RECEIVED_ID "\":");
	json_write_string(json, attributes_event_id(message, id));
	appendStringInfoChar(json, '}');
}

static void
write_batch(StringInfo json, const Shipment *shipment)
{
	for (int i = 0; i < shipment->count; i++)
	{
		appendStringInfoChar(json, i == 0 ? '[' : ',');
		envelope_write(json, shipment->messages[i]);
		if (shipment->messages[i]->origin == MESSAGE_RECEIVED)
			mark_as_forwarded(json, shipment->messages[i]);
	}
	appendStringInfoChar(json, ']');
}

Call
postgres_call_prepare(const Shipment *shipment)
{
	Call call = {.is_command = shipment->messages[0]->origin == MESSAGE_ADDRESSED};
	StringInfoData json;

	Assert(!call.is_command || shipment->count == 1);
	initStringInfo(&json);
	if (call.is_command)
		envelope_write(&json, shipment->messages[0]);
	else
		write_batch(&json, shipment);
	call.argument = envelope_to_utf8(slice_of_buffer(&json));
	return call;
}

static bool
send_query(PGconn *conn, const char *query, const char *argument)
{
	return PQsendQueryParams(conn, query, 1, (Oid[]){TEXTOID}, &argument, NULL, NULL, 0);
}

CallState
postgres_call_send(Call *call, PGconn *conn, int64 timeout)
{
	char milliseconds[MAXINT8LEN + 1];

	pg_lltoa(timeout / MILLISECONDS(1), milliseconds);
	if (!PQenterPipelineMode(conn) || !send_query(conn, SET_TIMEOUT, milliseconds) ||
		!send_query(conn, call->is_command ? EXECUTE : RECEIVE, call->argument.data) ||
		!PQpipelineSync(conn))
		return CALL_LOST;
	return postgres_call_advance(call, conn);
}

static bool
has_failed(const Call *call)
{
	return call->result && PQresultStatus(call->result) != PGRES_TUPLES_OK;
}

static void
keep_result(Call *call, PGresult *result)
{
	if (has_failed(call))
		PQclear(result);
	else
	{
		PQclear(call->result);
		call->result = result;
	}
}

CallState
postgres_call_advance(Call *call, PGconn *conn)
{
	int unsent = PQflush(conn);
	bool is_open = unsent >= 0 && PQconsumeInput(conn);
	int nulls = 0;

	while (!PQisBusy(conn))
	{
		PGresult *result = PQgetResult(conn);

		/* One NULL ends each query's results; two mean that there are no more queries. */
		nulls = result ? 0 : nulls + 1;
		if (nulls == 2)
			return CALL_LOST;
		if (result == NULL)
			continue;

		switch (PQresultStatus(result))
		{
			case PGRES_TUPLES_OK:
			case PGRES_FATAL_ERROR:
			case PGRES_PIPELINE_ABORTED:
				keep_result(call, result);
				break;
			case PGRES_PIPELINE_SYNC:
				PQclear(result);
				return call->result ? CALL_ENDED : CALL_LOST;
			default:
				PQclear(result);
				return CALL_LOST;
		}
		if (PQstatus(conn) != CONNECTION_OK)
			return CALL_LOST;
	}
	return !is_open ? CALL_LOST : unsent ? CALL_WRITING : CALL_READING;
}

static AnswerOutcome
outcome_of(const Call *call, const char *sqlstate)
{
	bool in_routine = call->is_command && PQresultErrorField(call->result, PG_DIAG_CONTEXT);

	for (size_t i = 0; i < lengthof(verdicts); i++)
		if (strncmp(sqlstate, verdicts[i].prefix, strlen(verdicts[i].prefix)) == 0)
			return in_routine && verdicts[i].unless_in_routine ? OUTCOME_FAILED
															   : verdicts[i].outcome;
	return OUTCOME_FAILED;
}

static Slice
reply_of(const PGresult *result)
{
	if (PQntuples(result) != 1 || PQnfields(result) != 1 ||
		PQgetlength(result, 0, 0) > DESTINATION_MAX_REPLY_BYTES)
		return (Slice){0};
	return (Slice){PQgetvalue(result, 0, 0), PQgetlength(result, 0, 0)};
}

Answer
postgres_call_judge(const Call *call, CallState state, const Conninfo *conninfo)
{
	const char *sqlstate = PQresultErrorField(call->result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(call->result, PG_DIAG_MESSAGE_PRIMARY);
	StringInfoData error;

	if (state == CALL_ENDED && !has_failed(call))
		return (Answer){.outcome = OUTCOME_DELIVERED,
						.body = call->is_command ? reply_of(call->result) : (Slice){0}};
	if (sqlstate == NULL || message == NULL)
		return (Answer){.outcome = OUTCOME_DOUBTFUL,
						.error = state == CALL_ENDED || state == CALL_LOST
									 ? "connection lost: the call was not answered"
									 : "timeout: the call was not answered in time"};

	initStringInfo(&error);
	appendStringInfoString(&error, call->is_command ? "saga.execute: " : "inbox.receive: ");
	postgres_conninfo_quote(conninfo, &error, psprintf("%s (SQLSTATE %s)", message, sqlstate));
	return (Answer){.outcome = outcome_of(call, sqlstate), .error = error.data};
}
