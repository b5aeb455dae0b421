/*
 * participant.c
 *		From a participant's answer to its saga's mailbox.
 *
 * An answer is a reply, a promise of one, or a fault.  The first two settle the
 * delivery; after a fault the same command is sent again.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/numeric.h"

#include "common/error.h"
#include "common/json.h"
#include "delivery/address.h"
#include "destination/redact.h"
#include "inbox/receive.h"
#include "log/attributes.h"
#include "saga/history.h"
#include "saga/mailbox.h"
#include "saga/participant.h"
#include "saga/result.h"

#define HTTP_ACCEPTED 202

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct Note
{
	Slice token;
	const char *fault; /* or else it is a reply */
	bool ok;
	Jsonb *data;
} Note;

static Slice
from_utf8(Slice bytes)
{
	return slice_of_cstring(pg_any_to_server(slice_to_cstring(bytes), bytes.len, PG_UTF8));
}

static Jsonb *
make_string(Slice string)
{
	JsonbValue value = {.type = jbvString,
						.val.string = {string.len, unconstify(char *, string.data)}};

	return JsonbValueToJsonb(&value);
}

static Jsonb *
read_json(Slice body)
{
	return result_check(json_parse(from_utf8(body)));
}

static Jsonb *
read_text(Slice body)
{
	return make_string(from_utf8(body));
}

/* NULL if the body does not have that form.  Neither reader acquires anything but memory. */
static Jsonb *
try_reading(Jsonb *(*reader)(Slice), Slice body)
{
	MemoryContext context = CurrentMemoryContext;
	Jsonb *volatile data = NULL;

	PG_TRY();
	{
		data = reader(body);
	}
	PG_CATCH();
	{
		int category = ERRCODE_TO_CATEGORY(geterrcode());

		if (category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();
	return data;
}

/* The status has said how the command went, so any bytes must do: as JSON, or else as a string. */
static Jsonb *
read_body(Slice body)
{
	int mark = (int) strlen(BYTE_ORDER_MARK);
	StringInfoData printable;
	Jsonb *data;

	if (body.len >= mark && memcmp(body.data, BYTE_ORDER_MARK, mark) == 0)
		body = (Slice){body.data + mark, body.len - mark};
	body = slice_trim(body);
	if (body.len == 0)
		return NULL;

	data = try_reading(read_json, body);
	if (data == NULL)
		data = try_reading(read_text, body);
	if (data)
		return data;
	initStringInfo(&printable);
	redact_write(&printable, body, false, (Slice){0});
	return make_string(slice_of_buffer(&printable));
}

/* {"ok", "data"}, as saga.execute() returns it. */
static void
unwrap(Jsonb *reply, Note *note)
{
	JsonbValue *ok = json_member(&reply->root, "ok");
	JsonbValue *data = json_member(&reply->root, "data");

	if (ok == NULL || ok->type != jbvBool)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("reply has no boolean \"ok\""),
				errhint("The data of an event of type saga.reply is like {\"ok\": true, \"data\": "
						"{\"ticket\": 7}}."));
	note->ok = ok->val.boolean;
	note->data = data ? result_check(JsonbValueToJsonb(data)) : NULL;
}

static bool
is_refusal(const Subscription *participant, int status)
{
	JsonbValue *refusals = json_member(&participant->options->root, "refusals");
	JsonbValue wanted = {.type = jbvNumeric, .val.numeric = int64_to_numeric(status)};

	return refusals && refusals->type == jbvBinary &&
		   findJsonbValueFromContainer(refusals->val.binary.data, JB_FARRAY, &wanted) != NULL;
}

static Slice
require_body(const Answer *answer)
{
	if (answer->body.data == NULL)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the reply was cut short, or is larger than %d MB",
					   DESTINATION_MAX_REPLY_BYTES / (1024 * 1024)));
	return answer->body;
}

/* False if the answer holds no reply. */
static bool
read_reply(const Subscription *participant, const Answer *answer, Note *note)
{
	if (answer->outcome != OUTCOME_DELIVERED)
	{
		if (!is_refusal(participant, answer->status))
			return false;
		note->data = read_body(answer->body);
		if (note->data == NULL)
			note->data = make_string(slice_of_cstring(psprintf("status %d", answer->status)));
	}
	else if (answer->status != 0 && answer->status != HTTP_ACCEPTED)
	{
		note->ok = true;
		note->data = read_body(require_body(answer));
	}
	else if (strcmp(participant->kind, "postgres") == 0)
		unwrap(json_parse(from_utf8(require_body(answer))), note);
	else
		return false;
	return true;
}

/* A reply that cannot be read is a fault: the participant will give it again. */
static bool
try_reply(const Subscription *participant, Answer *answer, Note *note)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool replied = false;

	PG_TRY();
	{
		replied = read_reply(participant, answer, note);
	}
	PG_CATCH();
	{
		*answer = (Answer){.outcome = OUTCOME_FAILED, .error = error_catch(context)->message};
	}
	PG_END_TRY();
	return replied;
}

/* An error may quote the command, and is shown to roles that must not answer it. */
static const char *
mask_token(const char *error, Slice token)
{
	char *masked = pstrdup(error);

	for (char *at = strstr(masked, token.data); at; at = strstr(at + token.len, token.data))
		memset(at, '*', token.len);
	return masked;
}

static void *
judge(const Subscription *participant, const Message *command, Answer *answer)
{
	Slice quoted = attributes_find(command->attributes, slice_of_cstring("sagatoken"));
	Note *note;

	/* It was erased. */
	if (quoted.len <= 2)
		return NULL;

	note = palloc0(sizeof(Note));
	note->token = slice_of_cstring(pnstrdup(quoted.data + 1, quoted.len - 2));
	if (try_reply(participant, answer, note))
	{
		*answer = (Answer){.outcome = OUTCOME_DELIVERED};
		return note;
	}
	if (answer->outcome == OUTCOME_DELIVERED)
		return NULL;

	/* A 410 is about one command, and must not stop the others. */
	if (answer->outcome == OUTCOME_GONE)
		answer->outcome = OUTCOME_FAILED;
	note->fault = answer->error = mask_token(answer->error, note->token);
	return note;
}

static void
record(void *arg)
{
	const Note *note = arg;
	Mail mail = {.kind = MAIL_REPLY, .ok = note->ok, .data = note->data};

	if (note->fault)
		mail = (Mail){.kind = MAIL_FAULT, .note = history_clip(slice_of_cstring(note->fault))};
	mailbox_post_answer(note->token, mail);
}

static void
receive_reply(const Message *reply, Slice token)
{
	Note note;

	unwrap(json_parse(reply->payload), &note);
	(void) mailbox_post_reply(token, note.ok, note.data);
}

void
participant_init(void)
{
	static const AddressHook hook = {judge, record};

	address_hook = &hook;
	receive_reply_hook = receive_reply;
}
