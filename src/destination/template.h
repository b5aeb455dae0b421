/*
 * template.h
 *		Text in which {id}, {type}, {key}, {command} and {data.field} stand for
 *		parts of a message.
 */
#ifndef OUTBOX_SAGA_TEMPLATE_H
#define OUTBOX_SAGA_TEMPLATE_H

#include "destination/secrets.h"
#include "log/message.h"

/* This decides how a value is kept from being read as anything but text. */
typedef enum TemplateUse
{
	TEMPLATE_URL,
	TEMPLATE_HEADER,
} TemplateUse;

typedef struct Template
{
	TemplateUse use;
	const char *place; /* for errors, as in "the URL" */
	char *head;		   /* what comes before the first placeholder, in UTF-8 */
	List *placeholders;
} Template;

/* References to secrets are replaced now, and their content is never a placeholder. */
extern Template *template_parse(const char *source, TemplateUse use, const char *place,
								Secrets *secrets);

/* With one letter for each placeholder, in UTF-8. */
extern char *template_sample(const Template *template);

/* Writes UTF-8.  Raises if the message lacks a value, or has one that cannot stand there. */
extern void template_render(StringInfo out, const Template *template, const Message *message);

#endif
