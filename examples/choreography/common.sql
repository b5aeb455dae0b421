-- What each of the four databases starts with.

CREATE EXTENSION outbox_saga;

-- Another service's database.  Here they share a server; they need not.
CREATE FUNCTION service(name text) RETURNS outbox.destination
RETURN outbox.postgres(format('host=%L port=%s user=%L dbname=%L',
                              split_part(current_setting('unix_socket_directories'), ',', 1),
                              current_setting('port'), current_user, name));
