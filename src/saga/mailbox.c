/*
 * mailbox.c
 *		What the outside world has to tell a saga.
 *
 * Posting says whether the mail is awaited, by the same rules that an executor
 * will apply to it.  The executor has the last word, since a timeout can come
 * before the poster commits.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "common/arguments.h"
#include "log/gate.h"
#include "saga/intake.h"
#include "saga/mailbox.h"
#include "saga/result.h"

PG_FUNCTION_INFO_V1(saga_reply);
PG_FUNCTION_INFO_V1(saga_signal);
PG_FUNCTION_INFO_V1(saga_cancel);

static CatalogName mail_table = CATALOG_NAME("saga", "mail");

static bool
is_awaited(const Instance *instance, const Mail *mail, Snapshot snapshot, bool in_transit)
{
	int limit = mail->kind == MAIL_SIGNAL ? SAGA_PHASES * instance->definition->plan.nsteps : 1;
	List *earlier = mail_read(&instance->id, mail, snapshot, limit);

	/* What another transaction is posting cannot be read, so take it for the same. */
	if (in_transit && earlier == NIL)
		earlier = list_make1(unconstify(Mail *, mail));
	return intake_would_take(instance, mail, earlier);
}

/*
 * Whether the mail is awaited, if we "ask".  Of several who post the same at
 * once, the short lock lets only one hear "true".
 */
static bool
post(const pg_uuid_t *id, const Mail *mail, bool ask)
{
	Oid relid = catalog_relid(&mail_table);
	uint32 hash = hash_bytes(id->data, UUID_LEN);
	bool awaited = false;
	bool in_transit;
	Snapshot snapshot;
	RowScan *scan;

	LockDatabaseObject(relid, hash, 0, ExclusiveLock);
	in_transit = ask && mail_is_in_transit(id, mail);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = instance_open(id, snapshot, AccessShareLock);
	if (scan)
	{
		Instance *instance = instance_read(scan);

		rows_end_and_close(scan);
		awaited = ask && is_awaited(instance, mail, snapshot, in_transit);
		mail_append(instance, mail);
	}
	UnregisterSnapshot(snapshot);
	UnlockDatabaseObject(relid, hash, 0, ExclusiveLock);
	return awaited;
}

static bool
post_by_token(Slice given, Mail mail)
{
	SentCommand command;
	Token token;

	if (!token_parse(given, &token) ||
		!history_find_command(&token.instance, token.command, &command) ||
		!token_has_secret(&token, &command.token.secret))
		return false;
	mail.subject = psprintf(INT64_FORMAT, token.command);
	return post(&token.instance, &mail, true);
}

bool
mailbox_post_reply(Slice token, bool ok, Jsonb *data)
{
	return post_by_token(token, (Mail){.kind = MAIL_REPLY, .ok = ok, .data = data});
}

void
mailbox_post_answer(Slice own_token, Mail mail)
{
	Token token;

	if (!token_parse(own_token, &token))
		return;
	mail.subject = psprintf(INT64_FORMAT, token.command);
	(void) post(&token.instance, &mail, false);
}

static const char *
caller_name(void)
{
	return GetUserNameFromId(GetOuterUserId(), false);
}

Datum
saga_reply(PG_FUNCTION_ARGS)
{
	Slice given = slice_of_text(DatumGetTextPP(arguments_require(fcinfo, 0, "token")));
	Mail mail = {
		.kind = MAIL_REPLY,
		.ok = DatumGetBool(arguments_require(fcinfo, 1, "ok")),
		.data = result_argument(fcinfo, 2),
		.actor = caller_name(),
	};
	Token token;

	PreventCommandIfReadOnly("saga.reply()");
	if (!token_parse(given, &token))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid token \"%s\"", history_clip(given)),
				errhint("Pass the attribute \"sagatoken\" of the command."));

	/* A participant that has heard us will not reply again.  A handler would, after a crash. */
	if (MyBackendType != B_BG_WORKER)
		gate_commit_synchronously();
	PG_RETURN_BOOL(post_by_token(given, mail));
}

static void
require_signal(const Definition *definition, const char *signal)
{
	for (const Step *step = definition->steps; step < definition->steps + definition->plan.nsteps;
		 step++)
		for (int phase = 0; phase < SAGA_PHASES; phase++)
			if (step->actions[phase].signal && strcmp(step->actions[phase].signal, signal) == 0)
				return;
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("no step of saga \"%s\" expects the signal \"%s\"", definition->name, signal),
			errhint("The view saga.definitions has the signals of each version."));
}

Datum
saga_signal(PG_FUNCTION_ARGS)
{
	const pg_uuid_t *id = arguments_uuid(fcinfo, 0, "id");
	Mail mail = {
		.kind = MAIL_SIGNAL,
		.subject = TextDatumGetCString(arguments_require(fcinfo, 1, "signal")),
		.data = result_argument(fcinfo, 2),
		.ok = DatumGetBool(arguments_require(fcinfo, 3, "ok")),
		.actor = caller_name(),
	};

	PreventCommandIfReadOnly("saga.signal()");
	require_signal(instance_get(id)->definition, mail.subject);
	PG_RETURN_BOOL(post(id, &mail, true));
}

Datum
saga_cancel(PG_FUNCTION_ARGS)
{
	const pg_uuid_t *id = arguments_uuid(fcinfo, 0, "id");
	Mail mail = {
		.kind = MAIL_CANCEL,
		.subject = "",
		.note = PG_ARGISNULL(1) ? NULL : history_clip(slice_of_text(PG_GETARG_TEXT_PP(1))),
		.actor = caller_name(),
	};

	PreventCommandIfReadOnly("saga.cancel()");
	PG_RETURN_BOOL(post(&instance_get(id)->id, &mail, true));
}
