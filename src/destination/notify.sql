
CREATE FUNCTION outbox.notify(channel text, payload boolean DEFAULT false)
RETURNS outbox.destination
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := btrim(channel);
BEGIN
    -- Read the name as LISTEN would, where LISTEN could.
    IF name ~ '^("([^"]|"")+"|[[:alpha:]_][[:alnum:]_$]*)$' THEN
        name := (parse_ident(name))[1];
    END IF;
    RETURN outbox._checked(('notify', jsonb_build_object(
        'channel', name, 'payload', payload, 'label', 'notify ' || quote_ident(name))));
END
$$;
COMMENT ON FUNCTION outbox.notify IS
    'A destination: NOTIFY with a reference to each message or, with "payload", the event if it fits.';
