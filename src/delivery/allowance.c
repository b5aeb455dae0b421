/*
 * allowance.c
 *		How the couriers share the relay's memory and sockets.  No I/O.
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
#define MAX_RETRY_BYTES (256 * 1024)

/* A window is topped up by a sixteenth at least, not each time that a message leaves it. */
#define HELPINGS 16
#define MIN_HELPING_BYTES (MIN_WINDOW_BYTES / 2)

void
allowance_divide(Allowance *allowance, int nwindows)
{
	Size share = ALL_WINDOWS_BYTES / Max(nwindows, 1);

	allowance->window_bytes = Max(MIN_WINDOW_BYTES, Min(share, MAX_WINDOW_BYTES));
}

static Size
excess(const Allowance *allowance, Size bytes)
{
	return bytes > allowance->window_bytes ? bytes - allowance->window_bytes : 0;
}

Size
allowance_excess(const Allowance *allowance, const Window *window)
{
	return excess(allowance, window->bytes);
}

/*
 * A window may outgrow its share for one large message, while all of them
 * together have not outgrown theirs by much, if that message could leave now.
 */
bool
allowance_has_room(const Allowance *allowance, const Window *window, Size size, TimestampTz now)
{
	Size needed = excess(allowance, window->bytes + size);

	if (needed == 0)
		return window->count < WINDOW_MESSAGES;
	return window->bytes <= allowance->window_bytes / 2 &&
		   breaker_next_turn(&window->breaker) <= now &&
		   (allowance->excess_bytes == 0 || allowance->excess_bytes + needed <= MAX_EXCESS_BYTES);
}

bool
allowance_has_helping(const Allowance *allowance, const Window *window, Size size, TimestampTz now)
{
	Size helping = Max(allowance->window_bytes / HELPINGS, MIN_HELPING_BYTES);

	return window->count < WINDOW_MESSAGES - WINDOW_MESSAGES / HELPINGS &&
		   allowance_has_room(allowance, window, Max(size, helping), now);
}

Size
allowance_for_retry(const Allowance *allowance, const Window *window)
{
	if (allowance->excess_bytes >= MAX_EXCESS_BYTES / 2 && window->count > 0)
		return 0;
	return Min(MAX_RETRY_BYTES, allowance->window_bytes / HELPINGS);
}

bool
allowance_is_overdrawn(const Allowance *allowance, const Window *window)
{
	return allowance_excess(allowance, window) > MAX_RETRY_BYTES;
}

/* Half the sockets are kept for couriers that have none, however many endpoints hang. */
bool
allowance_has_socket(const Allowance *allowance, const Window *window)
{
	return window->nflights < allowance->flights &&
		   allowance->all_flights < sockets_budget() / (window->nflights == 0 ? 1 : 2);
}
