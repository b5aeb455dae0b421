/*
 * allowance.c
 *		How the couriers share the relay's memory and sockets.  No I/O.
 *
 * Each window has a share, and a quarter more for retries.  For a message that
 * does not fit in that, all windows draw on one reserve, and take turns.
 */
#include "postgres.h"

#include "delivery/allowance.h"
#include "destination/sockets.h"

/* Each window gets an equal share of the first, within the other two. */
#define ALL_WINDOWS_BYTES (24 * 1024 * 1024)
#define MIN_WINDOW_BYTES (32 * 1024)
#define MAX_WINDOW_BYTES (8 * 1024 * 1024)

#define WINDOW_MESSAGES 16384
#define MAX_EXCESS_BYTES (16 * 1024 * 1024)

/* A window is topped up by a sixteenth at least, not each time that a message leaves it. */
#define HELPINGS 16
#define MIN_HELPING_BYTES (MIN_WINDOW_BYTES / 2)

/* A window's quarter for retries holds the runs of this many strands. */
#define RETRY_RUNS 8

void
allowance_divide(Allowance *allowance, int nwindows)
{
	Size share = ALL_WINDOWS_BYTES / Max(nwindows, 1);

	allowance->window_bytes = Max(MIN_WINDOW_BYTES, Min(share, MAX_WINDOW_BYTES));
}

static Size
excess(const Allowance *allowance, Size bytes)
{
	Size own = allowance->window_bytes + allowance->window_bytes / 4;

	return bytes > own ? bytes - own : 0;
}

Size
allowance_excess(const Allowance *allowance, const Window *window)
{
	return excess(allowance, window->bytes);
}

/* A message that is larger than the whole reserve gets it alone. */
static bool
reserve_suffices(const Allowance *allowance, const Window *window, Size size)
{
	Size needed = excess(allowance, window->bytes + size) - excess(allowance, window->bytes);

	return needed == 0 || allowance->excess_bytes == 0 ||
		   allowance->excess_bytes + needed <= MAX_EXCESS_BYTES;
}

/* A window outgrows its share only for a large message, and one that could leave now. */
bool
allowance_has_room(const Allowance *allowance, const Window *window, Size size, TimestampTz now)
{
	if (window->bytes + size <= allowance->window_bytes)
		return window->count < WINDOW_MESSAGES;
	return window->bytes <= allowance->window_bytes / 2 &&
		   breaker_next_turn(&window->breaker) <= now && reserve_suffices(allowance, window, size);
}

bool
allowance_has_helping(const Allowance *allowance, const Window *window, Size size, TimestampTz now)
{
	Size helping = Max(allowance->window_bytes / HELPINGS, MIN_HELPING_BYTES);

	return window->count < WINDOW_MESSAGES - WINDOW_MESSAGES / HELPINGS &&
		   allowance_has_room(allowance, window, Max(size, helping), now);
}

Size
allowance_retry_run(const Allowance *allowance)
{
	return allowance->window_bytes / 4 / RETRY_RUNS;
}

/* Beside its own large message, a window still has room for a few small retries. */
bool
allowance_has_room_for_retry(const Allowance *allowance, const Window *window, Size size)
{
	return (window->naside < RETRY_RUNS && size <= allowance_retry_run(allowance)) ||
		   reserve_suffices(allowance, window, size);
}

/* Half the sockets are kept for couriers that have none, however many endpoints hang. */
bool
allowance_has_socket(const Allowance *allowance, const Window *window)
{
	return window->nflights < allowance->flights &&
		   allowance->all_flights < sockets_budget() / (window->nflights == 0 ? 1 : 2);
}
