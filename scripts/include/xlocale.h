/*
 * xlocale.h
 *		For a PostgreSQL that was configured on glibc before 2.26, which had this header.
 */
#include <locale.h>
