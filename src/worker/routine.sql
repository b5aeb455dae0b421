
-- The role that a routine will run as: "run_as", or else its owner.  Raises if the
-- caller may not ask for that, or if no executor could run it so.
CREATE FUNCTION outbox._routine_role(routine text, argument regtype, run_as name) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_routine_role';

-- Whether a routine that "member" owns may run as "role".
CREATE FUNCTION outbox._can_act_as(member oid, role oid) RETURNS boolean
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_can_act_as';
