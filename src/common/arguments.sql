
-- The role that called the extension, for the functions named "_do_...": see caller.c.
CREATE FUNCTION outbox._caller() RETURNS regrole
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_caller';

-- Refuses a NULL argument, which the user knows as "name".
CREATE FUNCTION outbox._require(value anyelement, name text) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF num_nulls(value) > 0 THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('argument "%s" must not be null', name),
            HINT = format('Pass a value for "%s".', name);
    END IF;
END
$$;
