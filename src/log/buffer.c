/*
 * buffer.c
 *		The messages of the current transaction, until it commits.
 *
 * They form one run of lines: the older part in a temporary file of the top
 * transaction, once there is more than work_mem, and the rest in memory.  To
 * roll back a savepoint is to shorten that run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/wait_event.h"

#include "log/buffer.h"

#define MAX_BYTES_IN_MEMORY (64 * 1024 * 1024)
#define READ_BYTES (256 * 1024)

/* Where the buffer ended when a subtransaction, or a child of it, first appended. */
typedef struct Mark
{
	struct Mark *outer;
	SubTransactionId subtransaction;
	int64 bytes;
	int64 count;
} Mark;

/* All of it is allocated in TopTransactionContext. */
static struct
{
	StringInfoData memory;
	File file; /* valid files are positive */
	int64 spilled;
	int64 count;
	Mark *mark;
	bool sealed;
} buffer;

static void
spill(void)
{
	if (buffer.file <= 0)
	{
		ResourceOwner owner = CurrentResourceOwner;

		PrepareTempTablespaces();
		CurrentResourceOwner = TopTransactionResourceOwner;
		buffer.file = OpenTemporaryFile(false);
		CurrentResourceOwner = owner;
	}
	if (FileWrite(buffer.file, buffer.memory.data, buffer.memory.len, buffer.spilled,
				  WAIT_EVENT_BUFFILE_WRITE) != buffer.memory.len)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write to file \"%s\": %m", FilePathName(buffer.file)));
	buffer.spilled += buffer.memory.len;
	resetStringInfo(&buffer.memory);
}

static void
set_mark(SubTransactionId subtransaction)
{
	Mark *mark = MemoryContextAlloc(TopTransactionContext, sizeof(Mark));

	*mark = (Mark){buffer.mark, subtransaction, buffer.spilled + buffer.memory.len, buffer.count};
	buffer.mark = mark;
}

void
buffer_append(const Message *message)
{
	SubTransactionId subtransaction = GetCurrentSubTransactionId();

	if (buffer.sealed)
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot publish after the transaction's messages have been written"),
				errhint("Publish from a deferred trigger at the latest."));
	PreventCommandIfReadOnly("outbox.publish()");
	PreventCommandIfParallelMode("outbox.publish()");

	if (buffer.memory.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		initStringInfo(&buffer.memory);
		MemoryContextSwitchTo(caller);
	}
	if (subtransaction != TopSubTransactionId &&
		(buffer.mark == NULL || buffer.mark->subtransaction != subtransaction))
		set_mark(subtransaction);

	if (buffer.memory.len > Min(work_mem * INT64CONST(1024), MAX_BYTES_IN_MEMORY))
		spill();
	message_write(&buffer.memory, message);
	buffer.count++;
}

int64
buffer_seal(void)
{
	buffer.sealed = true;
	return buffer.count;
}

static void
read_spilled(void (*consume)(Slice lines, void *arg), void *arg)
{
	StringInfoData block;

	initStringInfo(&block);
	for (int64 offset = 0; offset < buffer.spilled;)
	{
		int carried = block.len;
		int wanted = (int) Min(READ_BYTES, buffer.spilled - offset);
		int whole;

		CHECK_FOR_INTERRUPTS();
		enlargeStringInfo(&block, wanted);
		if (FileRead(buffer.file, block.data + carried, wanted, offset, WAIT_EVENT_BUFFILE_READ) !=
			wanted)
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not read from file \"%s\": %m", FilePathName(buffer.file)));
		offset += wanted;
		block.len += wanted;

		/* Carry an unfinished line over to the next block. */
		whole = block.len;
		while (whole > carried && block.data[whole - 1] != '\n')
			whole--;
		if (whole == carried)
			continue;
		consume((Slice){block.data, whole}, arg);
		block.len -= whole;
		memmove(block.data, block.data + whole, block.len);
	}
	pfree(block.data);
}

void
buffer_read(void (*consume)(Slice lines, void *arg), void *arg)
{
	if (buffer.spilled > 0)
		read_spilled(consume, arg);
	if (buffer.memory.len > 0)
		consume(slice_of_buffer(&buffer.memory), arg);
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId self, SubTransactionId parent, void *arg)
{
	Mark *mark = buffer.mark;

	if (mark == NULL || mark->subtransaction != self)
		return;

	if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		buffer.count = mark->count;
		buffer.spilled = Min(buffer.spilled, mark->bytes);
		buffer.memory.len = (int) (mark->bytes - buffer.spilled);
	}
	else if (event != SUBXACT_EVENT_COMMIT_SUB)
		return;
	else if (parent != TopSubTransactionId &&
			 (mark->outer == NULL || mark->outer->subtransaction != parent))
	{
		mark->subtransaction = parent;
		return;
	}
	buffer.mark = mark->outer;
	pfree(mark);
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;

	/* On abort the resource owner closes the file; otherwise it would complain too. */
	if (buffer.file > 0 && event != XACT_EVENT_ABORT)
		FileClose(buffer.file);
	memset(&buffer, 0, sizeof(buffer));
}

void
buffer_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
