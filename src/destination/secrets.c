/*
 * secrets.c
 *		${name}: the content of a file in outbox_saga.secrets_directory.
 *
 * This is the only way for a destination to name a file.  A name has no slash
 * and no leading dot, so it cannot leave the directory.  Links are followed:
 * only the server's administrator can make one, and Kubernetes does.
 *
 * To use a secret is to be able to read it, by having it sent somewhere.  So a
 * directory that all databases share serves only what superusers have declared.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "storage/fd.h"

#include "common/settings.h"
#include "destination/declarer.h"
#include "destination/secrets.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define MAX_NAME_BYTES 255
#define MAX_FILE_BYTES (1024 * 1024)

typedef struct SecretFile
{
	char *name;
	char *content;
} SecretFile;

/* No transaction would close the file for us, so nothing raises while it is open. */
static ssize_t
read_whole(const char *path, char *buffer, size_t size)
{
	/* O_NONBLOCK, lest it has just been replaced with a pipe. */
	int fd = BasicOpenFile(path, O_RDONLY | O_NONBLOCK);
	ssize_t len;
	int read_errno;

	if (fd < 0)
		return -1;
	len = read(fd, buffer, size);
	read_errno = errno;
	close(fd);
	errno = read_errno;
	return len;
}

static char *
read_secret(const Secrets *secrets, const char *name)
{
	char *path = psprintf("%s/%s", settings_secrets_directory, name);
	struct stat status;
	char *content = NULL;
	ssize_t len = -1;

	if (settings_secrets_directory[0] == '\0')
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("could not read secret \"%s\": outbox_saga.secrets_directory is not set", name));
	if (!settings_secrets_are_for_database &&
		!(secrets->options && declarer_is_superuser(secrets->options)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for secret \"%s\": have a superuser declare the "
					   "destination, or set outbox_saga.secrets_directory with ALTER DATABASE",
					   name));
	if (stat(path, &status) == 0)
	{
		if (!S_ISREG(status.st_mode) || status.st_size > MAX_FILE_BYTES)
			ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
					errmsg("secret \"%s\" is not a regular file of at most 1 MB", name));
		content = palloc(status.st_size + 1);
		len = read_whole(path, content, status.st_size);
	}
	if (len < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not read secret \"%s\": %m", name));

	content = slice_to_cstring(slice_trim((Slice){content, (int) len}));
	if (content[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("secret \"%s\" is empty", name));
	return content;
}

const char *
secrets_take(Secrets *secrets, const char **at, const char *place)
{
	const char *name = *at + strlen("${");
	size_t len = strspn(name, NAME_CHARACTERS);
	SecretFile *file;

	if (len == 0 || len > MAX_NAME_BYTES || name[0] == '.' || name[len] != '}')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid reference to a secret in %s", place),
				errhint("Write ${name}, where the name is that of a file in "
						"outbox_saga.secrets_directory, has only letters, digits, \"_\", \"-\" "
						"and \".\", and does not start with a dot."));
	*at = name + len + 1;
	secrets->used = true;
	if (secrets->dry_run)
		return "x";

	file = palloc(sizeof(SecretFile));
	file->name = pnstrdup(name, len);
	file->content = read_secret(secrets, file->name);
	secrets->files = lappend(secrets->files, file);
	return file->content;
}

char *
secrets_expand(Secrets *secrets, const char *source, const char *place)
{
	StringInfoData out;

	initStringInfo(&out);
	while (*source)
	{
		if (secrets_is_reference(source))
			appendStringInfoString(&out, secrets_take(secrets, &source, place));
		else
			appendStringInfoChar(&out, *source++);
	}
	return out.data;
}

void
secrets_write_all(const Secrets *secrets, StringInfo out)
{
	ListCell *cell;

	foreach (cell, secrets->files)
		appendStringInfo(out, "\n%s", ((const SecretFile *) lfirst(cell))->content);
}

bool
secrets_have_changed(const Secrets *secrets)
{
	ListCell *cell;

	foreach (cell, secrets->files)
	{
		const SecretFile *file = lfirst(cell);

		if (strcmp(file->content, read_secret(secrets, file->name)) != 0)
			return true;
	}
	return false;
}
