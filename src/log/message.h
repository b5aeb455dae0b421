/*
 * message.h
 *		A message in memory, and the line of text in which it is stored.
 */
#ifndef OUTBOX_SAGA_MESSAGE_H
#define OUTBOX_SAGA_MESSAGE_H

#include "common/id.h"
#include "common/slice.h"

#define MESSAGE_MAX_TOPIC_BYTES 255
#define MESSAGE_MAX_KEY_BYTES 8192

/* A position as text is padded to this, so that the order of the text is that of the log. */
#define MESSAGE_SEQUENCE_DIGITS 20

/* The letters are stored. */
typedef enum MessageOrigin
{
	MESSAGE_PUBLISHED = 'P', /* in this database */
	MESSAGE_RECEIVED = 'R',	 /* from another service */
	MESSAGE_ADDRESSED = 'A', /* for the subscriptions with its "address", and no other reader */
} MessageOrigin;

typedef struct Message
{
	int64 seq; /* 0 until it is in the log */
	pg_uuid_t id;
	TimestampTz created_at;
	TimestampTz committed_at; /* known where seq is */
	MessageOrigin origin;
	Slice address;
	Slice source;
	Slice topic;
	Slice key;		  /* no data if there is no key */
	Slice attributes; /* a JSON object that has members, or empty */
	Slice payload;	  /* JSON with no raw tab or line break, as common/json.h writes it */
} Message;

/* The columns of the SQL type outbox.message. */
typedef enum MessageColumn
{
	MESSAGE_SEQ,
	MESSAGE_ID,
	MESSAGE_SOURCE,
	MESSAGE_TOPIC,
	MESSAGE_KEY,
	MESSAGE_PAYLOAD,
	MESSAGE_ATTRIBUTES,
	MESSAGE_CREATED_AT,
	MESSAGE_COLUMNS,
} MessageColumn;

/* Raises unless the topic is one that may be published. */
extern void message_check_topic(Slice topic);

extern void message_write(StringInfo out, const Message *message);
extern text *message_to_text(const Message *message);

/*
 * Parse the first line of "lines", and step over it.  The message points into
 * the line or, for a field that had escapes, into the current memory context.
 */
extern void message_parse(Slice *lines, Message *message);
extern void message_skip(Slice *lines);

/* Bytes that a line must contain if this is one of its fields, or a string in its attributes. */
extern Slice message_clue(Slice value, bool any_case);

/* Copy a message, with its text in the message_size() bytes at "space". */
extern Size message_size(const Message *message);
extern void message_copy(Message *to, const Message *from, char *space);

/* The columns of outbox.message, with the JSON ones as jsonb or else as text. */
extern void message_columns(const Message *message, bool as_jsonb, Datum *values, bool *nulls);

#endif
