
-- Summarizes one more span of the log, or drops summaries of what is no longer retained.
-- False if there was nothing to do, and NULL if another transaction is in the way.
CREATE FUNCTION outbox._summarize() RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_summarize';

-- The ranges of positions after "start" in which a message may have this term, such as a key.
-- The last one has no end to speak of.
CREATE FUNCTION outbox._spans(term text, start bigint) RETURNS TABLE (after bigint, through bigint)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_spans';
