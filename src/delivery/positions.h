/*
 * positions.h
 *		A set of positions in the log, as ranges.
 */
#ifndef OUTBOX_SAGA_POSITIONS_H
#define OUTBOX_SAGA_POSITIONS_H

typedef struct PositionRange
{
	int64 first;
	int64 last;
} PositionRange;

/* The ranges ascend and do not touch.  The first one starts at 0. */
typedef struct Positions
{
	PositionRange *ranges;
	int count;
	int capacity;
} Positions;

/* Start with position 0, which no message has. */
extern void positions_init(Positions *set);

/* These return whether the set has changed. */
extern bool positions_add(Positions *set, int64 first, int64 last);
extern bool positions_add_all(Positions *set, const PositionRange *ascending, int count);
extern void positions_drop_after(Positions *set, int64 position);

/* The lowest position from this one on that is not in the set. */
extern int64 positions_next_missing(const Positions *set, int64 position);
extern int64 positions_count_missing(const Positions *set, int64 first, int64 last);

/* Everything up to here is in the set. */
static inline int64
positions_cursor(const Positions *set)
{
	return set->ranges[0].last;
}

static inline int64
positions_highest(const Positions *set)
{
	return set->ranges[set->count - 1].last;
}

#endif
