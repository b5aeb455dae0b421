
CREATE FUNCTION outbox.backoff(first interval DEFAULT '1 s', max interval DEFAULT '5 min',
                               give_up_after interval DEFAULT '3 days')
RETURNS outbox.backoff
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (first >= '1 ms' AND max >= first AND give_up_after >= '0') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid backoff: first %L, max %L, give_up_after %L',
                             first, max, give_up_after),
            HINT = 'Give a "first" of at least 1 ms, a "max" of at least "first", '
                   'and a "give_up_after" that is not negative.';
    END IF;
    RETURN (first, max, give_up_after);
END
$$;
COMMENT ON FUNCTION outbox.backoff IS
    'A retry schedule: the delay doubles from "first" to "max", until "give_up_after".';
