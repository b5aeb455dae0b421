/*
 * aside.h
 *		Storing the messages that are set aside, and the holds on their strands.
 */
#ifndef OUTBOX_SAGA_ASIDE_H
#define OUTBOX_SAGA_ASIDE_H

#include "common/rows.h"
#include "log/message.h"

/* How a strand's first message aside has fared. */
typedef struct HoldRow
{
	int64 strand;
	int64 seq;
	TimestampTz due; /* DT_NOEND for a dead letter */
	int64 attempts;
	int64 spent;		  /* what counts towards give_up_after */
	TimestampTz tried_at; /* when the last failed attempt began; DT_NOEND if none has */
} HoldRow;

extern void aside_insert(int32 subscription, int64 strand, const Message *message);
extern void aside_delete(int32 subscription, int64 strand, int64 seq);

/* Scan one strand from a position on, all of them, or one id.  End with rows_end_and_close(). */
extern RowScan *aside_scan_strand(int32 subscription, int64 strand, int64 from);
extern RowScan *aside_scan_all(int32 subscription);
extern RowScan *aside_scan_id(int32 subscription, const pg_uuid_t *id);

/* Of the scan's current row.  The message points into it, or the current memory context. */
extern int64 aside_strand(RowScan *scan);
extern int64 aside_seq(RowScan *scan);
extern const pg_uuid_t *aside_id(RowScan *scan);
extern Size aside_size(RowScan *scan); /* without fetching the message */
extern TimestampTz aside_created_at(RowScan *scan);
extern void aside_message(RowScan *scan, Message *message);

extern RowScan *aside_scan_holds(int32 subscription, Snapshot snapshot);
extern RowScan *aside_scan_hold(int32 subscription, int64 strand);
extern HoldRow aside_hold(RowScan *scan);

/* Insert or replace a hold.  With an error, an attempt has just failed. */
extern void aside_store_hold(int32 subscription, const HoldRow *hold, const char *error);
extern void aside_delete_hold(int32 subscription, int64 strand);

#endif
