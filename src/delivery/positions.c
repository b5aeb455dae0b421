/*
 * positions.c
 *		A set of positions in the log, as ranges.
 */
#include "postgres.h"

#include "delivery/positions.h"

void
positions_init(Positions *set)
{
	set->capacity = 8;
	set->count = 1;
	set->ranges = palloc0(set->capacity * sizeof(PositionRange));
}

/* The index of the first range that ends at this position or later; else the count. */
static int
find_range(const Positions *set, int64 position)
{
	int low = 0;
	int high = set->count;

	/* Sets grow at their end. */
	if (position >= set->ranges[high - 1].first)
		return position > positions_highest(set) ? high : high - 1;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (set->ranges[middle].last < position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool
positions_add(Positions *set, int64 first, int64 last)
{
	int start;
	int end;

	if (first > last || positions_next_missing(set, first) > last)
		return false;

	/* The ranges from "start" to before "end" touch the new one, and merge into it. */
	start = end = find_range(set, first - 1);
	for (; end < set->count && set->ranges[end].first <= last + 1; end++)
	{
		first = Min(first, set->ranges[end].first);
		last = Max(last, set->ranges[end].last);
	}
	if (set->count == set->capacity)
	{
		set->ranges = repalloc(set->ranges, 2 * sizeof(PositionRange) * set->capacity);
		set->capacity *= 2;
	}
	if (end != start + 1)
		memmove(set->ranges + start + 1, set->ranges + end,
				(set->count - end) * sizeof(PositionRange));
	set->ranges[start] = (PositionRange){first, last};
	set->count += start + 1 - end;
	return true;
}

/* Merging both in order makes each addition one at the end, so this takes linear time. */
bool
positions_add_all(Positions *set, const PositionRange *ascending, int count)
{
	int own_count = set->count;
	PositionRange *own = palloc(own_count * sizeof(PositionRange));
	bool changed;

	memcpy(own, set->ranges, own_count * sizeof(PositionRange));
	set->count = 1;
	for (int i = 1, j = 0; i < own_count || j < count;)
	{
		bool take_own = j == count || (i < own_count && own[i].first < ascending[j].first);
		PositionRange next = take_own ? own[i++] : ascending[j++];

		positions_add(set, next.first, next.last);
	}
	changed =
		set->count != own_count || memcmp(own, set->ranges, own_count * sizeof(PositionRange)) != 0;
	pfree(own);
	return changed;
}

void
positions_drop_after(Positions *set, int64 position)
{
	while (set->count > 1 && set->ranges[set->count - 1].first > position)
		set->count--;
	set->ranges[set->count - 1].last = Min(positions_highest(set), position);
}

int64
positions_next_missing(const Positions *set, int64 position)
{
	int i = find_range(set, position);

	return i < set->count && set->ranges[i].first <= position ? set->ranges[i].last + 1 : position;
}

int64
positions_count_missing(const Positions *set, int64 first, int64 last)
{
	int64 missing = Max(last - first + 1, 0);

	for (int i = find_range(set, first); missing > 0 && i < set->count; i++)
		missing -= Max(Min(set->ranges[i].last, last) - Max(set->ranges[i].first, first) + 1, 0);
	return missing;
}
