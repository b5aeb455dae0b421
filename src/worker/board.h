/*
 * board.h
 *		The shared memory in which backends, the launcher and the workers meet.
 *
 * Only this module looks inside.  A post says that there is, or will be, work in a
 * database for its relay or for the executors of one role.  A seat is a worker
 * process that serves a post.
 *
 * The board is only a hint of where to look: the tables hold the work, and a
 * relay that starts posts again whatever it finds there.
 *
 * Board.lock guards everything but the atomics and the condition variables.
 */
#ifndef OUTBOX_SAGA_BOARD_H
#define OUTBOX_SAGA_BOARD_H

#include "access/xact.h"
#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/hsearch.h"

#include "worker/worker.h"

#define BOARD_POSTS 4096
#define BOARD_CHANNELS 32
#define BOARD_PREPARED_CALLS 4

/* Why a post is woken. */
typedef enum Occasion
{
	OCCASION_WORK,		  /* something is filed under the time given */
	OCCASION_RECONFIGURE, /* that, and a table that the relay keeps in memory may have changed */
	OCCASION_LOG,		  /* the log has grown; no queue need be searched again */
} Occasion;

typedef struct Post
{
	Oid database; /* InvalidOid if the entry is free */
	Oid role;	  /* InvalidOid for the relay */

	TimestampTz due;		/* when a worker should next look; past, while one is at it */
	TimestampTz not_before; /* the pause after a worker has failed */
	int failures;			/* workers that have failed, in a row */
	bool unreachable;		/* the last worker could not connect */
	bool barred;			/* the last stand-in found that the role may not connect */
	bool doubted;			/* the launcher is to check that the database still exists */
	bool outdated;			/* the last worker found the extension at another version */
	int holder;				/* the PID of a backend that needs the database to itself */

	WorkerJob casualty; /* what a worker was calling when it died */
	TimestampTz died_at;

	/* For a relay only. */
	pg_atomic_uint32 signalled; /* woken since it last looked, so others need not */
	Oid extension;				/* the installation that "durable" belongs to */
	int64 durable;
} Post;

typedef struct Seat
{
	Post *post;	   /* NULL if the seat is free */
	uint64 ticket; /* tells this occupant from earlier ones */
	int pid;	   /* 0 until the process has come */
	Latch *latch;
	bool stand_in; /* see worker_is_stand_in() */

	WorkerJob job;
	TimestampTz seated_at;
	TimestampTz busy_since; /* DT_NOEND while it has nothing to do */
	bool listening;			/* asleep, and wants its latch set */

	/* News since the worker last took it. */
	bool woken;
	bool reconfigure;
	bool leave;
	TimestampTz rewind;
} Seat;

/* Work for a role, or the relay, that is filed under the time "due". */
typedef struct Call
{
	Oid role;
	TimestampTz due;
	bool only_if_due;
} Call;

/* Whom to wake when a prepared transaction ends.  One that has no entry wakes everybody. */
typedef struct Prepared
{
	char gid[GIDSIZE];
	bool log;
	uint32 announce;
	int ncalls;
	Call calls[BOARD_PREPARED_CALLS];
} Prepared;

typedef struct Board
{
	LWLock *lock;
	Latch *launcher;
	bool stirred;  /* an executor has begun to work since the launcher last looked */
	bool watching; /* the launcher will look again soon, uncalled */
	bool resurvey; /* a database may have been opened to workers */
	uint64 tickets;
	ConditionVariable progress[BOARD_CHANNELS]; /* for SQL functions that wait */

	int nposts; /* no entry from here on is in use */
	Post posts[BOARD_POSTS];

	int nseats;
	Seat seats[FLEXIBLE_ARRAY_MEMBER];
} Board;

/* NULL unless the library was preloaded. */
extern Board *board;
extern HTAB *board_prepared;

#define board_each_post(post)                                                                      \
	for (Post *post = board->posts; post < board->posts + board->nposts; post++)
#define board_each_seat(seat)                                                                      \
	for (Seat *seat = board->seats; seat < board->seats + board->nseats; seat++)

extern void board_init(void);

/* These need the lock, and never raise an error. */
extern Post *board_find(Oid database, Oid role);
extern Post *board_wake(Oid database, Oid role, TimestampTz due, Occasion occasion);
extern int board_count_seats(const Post *post);
extern bool board_is_served(const Post *post);
extern void board_forget(Post *post);
extern void board_vacate(Seat *seat, bool failed);
extern void board_call_launcher(void);

#endif
