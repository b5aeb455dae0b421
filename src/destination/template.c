/*
 * template.c
 *		Text in which placeholders stand for parts of a message.
 *
 * A template may be a secret, so errors say where it stands and do not quote it.
 */
#include "postgres.h"

#include <ctype.h>

#include "common/json.h"
#include "destination/envelope.h"
#include "destination/field.h"
#include "destination/percent.h"
#include "destination/template.h"

/* Few servers take a longer request line or header. */
#define MAX_VALUE_BYTES 8192

#define DATA_PREFIX "data."

typedef enum Part
{
	PART_ID,
	PART_TYPE,
	PART_KEY,
	PART_COMMAND,
	PART_DATA,
} Part;

static const char *const part_names[] = {"id", "type", "key", "command"};

typedef struct Placeholder
{
	Part part;
	char *name;
	bool in_path;
	char *tail; /* the text up to the next placeholder, in UTF-8 */
} Placeholder;

static bool
has_control_character(Slice string)
{
	for (int i = 0; i < string.len; i++)
		if (((unsigned char) string.data[i] < ' ' && string.data[i] != '\t') ||
			string.data[i] == '\x7f')
			return true;
	return false;
}

static bool
recognize(Placeholder *placeholder)
{
	const char *name = placeholder->name;

	for (placeholder->part = 0; placeholder->part < PART_DATA; placeholder->part++)
		if (pg_strcasecmp(name, part_names[placeholder->part]) == 0)
			return true;
	return pg_strncasecmp(name, DATA_PREFIX, strlen(DATA_PREFIX)) == 0 && !strstr(name, "..") &&
		   name[strlen(name) - 1] != '.';
}

/* Step over the placeholder at *at.  NULL for a brace that is plain text, as in a JSON header. */
static Placeholder *
take_placeholder(const Template *template, const char **at)
{
	Slice inside = {*at + 1, (int) strcspn(*at + 1, "{}")};
	Placeholder *placeholder = palloc0(sizeof(Placeholder));

	placeholder->name = slice_to_cstring(slice_trim(inside));
	if (inside.data[inside.len] == '}' && recognize(placeholder))
	{
		*at = inside.data + inside.len + 1;
		return placeholder;
	}
	if (template->use == TEMPLATE_HEADER &&
		(!isalpha((unsigned char) placeholder->name[0]) || strpbrk(placeholder->name, ":=,\"")))
		return NULL;
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("invalid placeholder in %s", template->place),
		errhint("Use {id}, {type}, {key}, {command} or {data.field}, or ${name} for a secret."));
}

/* Take the text up to the next placeholder, which is returned in *next. */
static char *
take_text(const Template *template, const char **at, Secrets *secrets, Placeholder **next)
{
	StringInfoData out;

	initStringInfo(&out);
	*next = NULL;
	while (**at && *next == NULL)
	{
		if (secrets_is_reference(*at))
			appendStringInfoString(&out, secrets_take(secrets, at, template->place));
		else if (**at != '{' || (*next = take_placeholder(template, at)) == NULL)
		{
			Slice run = {*at, 1 + (int) strcspn(*at + 1, "${")};

			slice_append(&out, envelope_to_utf8(run));
			*at += run.len;
		}
	}
	if (has_control_character(slice_of_buffer(&out)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s has a line break or another control character", template->place),
				errhint("Write it on one line."));
	if (template->use == TEMPLATE_URL && strchr(out.data, '#'))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s has a \"#\", and what follows it would not be sent", template->place),
				errhint("Write it as \"%%23\"."));
	return slice_to_cstring(slice_of_buffer(&out));
}

Template *
template_parse(const char *source, TemplateUse use, const char *place, Secrets *secrets)
{
	Template *template = palloc(sizeof(Template));
	Placeholder *next;
	bool in_path;

	*template = (Template){.use = use, .place = place};
	template->head = take_text(template, &source, secrets, &next);
	in_path = use == TEMPLATE_URL && !strchr(template->head, '?');
	while (next)
	{
		Placeholder *placeholder = next;

		template->placeholders = lappend(template->placeholders, placeholder);
		placeholder->in_path = in_path;
		placeholder->tail = take_text(template, &source, secrets, &next);
		in_path &= !strchr(placeholder->tail, '?');
	}
	return template;
}

char *
template_sample(const Template *template)
{
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	appendStringInfoString(&out, template->head);
	foreach (cell, template->placeholders)
		appendStringInfo(&out, "x%s", ((const Placeholder *) lfirst(cell))->tail);
	return out.data;
}

/* A topic without its address or, if it has none, without its first word. */
static Slice
command_of(const Message *message)
{
	Slice topic = message->topic;
	const char *dot = memchr(topic.data, '.', topic.len);
	int skip = message->origin == MESSAGE_ADDRESSED ? Min(message->address.len + 1, topic.len)
			   : dot								? (int) (dot + 1 - topic.data)
													: 0;

	return (Slice){topic.data + skip, topic.len - skip};
}

static Slice
value_of(const Placeholder *placeholder, const Message *message, char *id)
{
	Slice json;

	switch (placeholder->part)
	{
		case PART_ID:
			id_format(&message->id, id);
			return (Slice){id, ID_TEXT_LEN};
		case PART_TYPE:
			return message->topic;
		case PART_KEY:
			return message->key;
		case PART_COMMAND:
			return command_of(message);
		case PART_DATA:
			json = field_find(message->payload, placeholder->name + strlen(DATA_PREFIX));

			/* No escape has more than six bytes, so this one is too long whatever it holds. */
			return json.len > 6 * MAX_VALUE_BYTES + 2 ? json : json_unquote(json);
	}
	pg_unreachable();
}

static const char *
find_fault(const Template *template, const Placeholder *placeholder, Slice value)
{
	if (value.data == NULL)
		return "the message has no such value";
	if (value.len > MAX_VALUE_BYTES)
		return "the value is longer than " CppAsString2(MAX_VALUE_BYTES) " bytes";
	if (template->use == TEMPLATE_HEADER && has_control_character(value))
		return "the value has a control character";

	/* Servers resolve these even when they are encoded. */
	if (placeholder->in_path && value.len <= 2 && memcmp(value.data, "..", value.len) == 0)
		return "the value is empty, \".\" or \"..\", which would name another path";
	return NULL;
}

static void
write_text(StringInfo out, const Template *template, Slice string, PercentSet set)
{
	if (template->use == TEMPLATE_URL)
		percent_encode(out, string, set);
	else
		slice_append(out, string);
}

void
template_render(StringInfo out, const Template *template, const Message *message)
{
	ListCell *cell;

	appendStringInfoString(out, template->head);
	foreach (cell, template->placeholders)
	{
		const Placeholder *placeholder = lfirst(cell);
		char id[ID_TEXT_LEN];
		Slice value = value_of(placeholder, message, id);
		const char *fault = find_fault(template, placeholder, value);

		if (fault)
			ereport(
				ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("cannot fill in {%s} in %s: %s", placeholder->name, template->place, fault));
		write_text(out, template, envelope_to_utf8(value), PERCENT_COMPONENT);
		write_text(out, template, slice_of_cstring(placeholder->tail), PERCENT_URL);
	}
}
