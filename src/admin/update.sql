
CREATE FUNCTION outbox._renew_abilities() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._change_abilities(role, array_agg(ability), give => true)
    FROM outbox.abilities GROUP BY role
$$;

CREATE FUNCTION outbox._finish_update() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_finish_update';

CREATE EVENT TRIGGER outbox_update ON ddl_command_end WHEN TAG IN ('ALTER EXTENSION')
EXECUTE FUNCTION outbox._finish_update();
ALTER EVENT TRIGGER outbox_update ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_update IS
    'After an update of outbox_saga, grants its new objects to the roles whose abilities cover them.';
