
-- A saga as a Mermaid flowchart.  Nodes are named by position ("s3", and "c3" for its
-- compensation) and groups by stage ("sg2", "cg2"), so users' text stands only in labels.

-- Text in which neither Mermaid, Markdown nor HTML finds a meaning.  That holds only in a
-- label without HTML tags: in any other, Mermaid 11 undoes the escapes too early.
CREATE FUNCTION saga._diagram_text(words text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    label text;
BEGIN
    -- Punctuation is escaped, except where it joins the parts of a name.
    SELECT string_agg(coalesce(piece[1], '#' || ascii(piece[2]) || ';'), '' ORDER BY n) INTO label
    FROM regexp_matches(words, E'([[:alnum:]]+(?:[-_.][A-Za-z0-9]+)*| |[^\\x01-\\x7f])|(.)', 'g')
         WITH ORDINALITY pieces (piece, n);

    -- "direction TB" is a statement even within quotes, and "www." begins a link.
    label := regexp_replace(label, 'direction(?![-_.A-Za-z0-9])', 'directio#110;', 'g');
    label := replace(btrim(label), 'www.', 'www#46;');

    -- Mermaid's own placeholders for escapes begin with U+FB02 U+00B0 and end with U+00B6 U+00DF.
    -- An invisible character parts those pairs, which are spelled in bytes to suit any encoding.
    label := regexp_replace(encode(convert_to(label, 'UTF8'), 'escape'),
                            E'\\\\357\\\\254\\\\202(?=\\\\302\\\\260)|\\\\302\\\\266(?=\\\\303\\\\237)',
                            E'\\&#8288;', 'g');
    RETURN convert_from(decode(label, 'escape'), 'UTF8');
END
$$;

-- A node for each action and compensation.  The state is NULL where the instance has not been.
CREATE FUNCTION saga._diagram_nodes(d saga.definition, i saga.instance)
RETURNS TABLE (side text, stage integer, "position" integer, parallel text, kind text, state text,
               node text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH step AS (
        SELECT v.*, s.stage, substr(i.progress, v.position, 1) AS progress,
               v.position IN (SELECT e.position FROM saga.event e WHERE e.instance = i.id
                              AND e.phase = 'action' AND e.outcome = 'succeeded') AS succeeded
        FROM saga.definitions v
        JOIN saga.definition_step s ON s.definition = d.id AND s.position = v.position
        WHERE v.name = d.name COLLATE "default" AND v.version = d.version
    ), part AS (
        SELECT 's' AS side, step.*, kind AS class, step AS title,
               coalesce(action, 'done by the starting transaction') AS work,
               'only if ' || only_if AS condition,
               CASE WHEN progress = 'a' THEN 'running'
                    WHEN progress = 'S' THEN 'skipped'
                    WHEN progress = 'F' THEN 'failed'
                    WHEN progress = '!' THEN 'stuck'
                    WHEN progress = 'D' OR progress IN ('c', 'C', '#') AND succeeded THEN 'done'
                    WHEN progress <> '.' THEN 'in doubt' END AS state
        FROM step
        UNION ALL
        SELECT 'c', step.*, 'compensation', 'undo ' || step, compensation, NULL,
               CASE WHEN progress = 'c' THEN 'running'
                    WHEN progress = 'C' THEN 'done'
                    WHEN progress = '#' THEN 'stuck'
                    WHEN progress IN ('S', 'F') AND i.culprit IS NOT NULL THEN 'skipped' END
        FROM step WHERE compensation IS NOT NULL)
    SELECT side, stage, position, parallel, class, state,
           side || position || format(
               CASE class WHEN 'pivot' THEN '{{"`%s`"}}'
                          WHEN 'compensation' THEN '("`%s`")'
                          ELSE '["`%s`"]' END,
               concat_ws(E'\n', '**' || saga._diagram_text(title) || '**', saga._diagram_text(work),
                         saga._diagram_text(condition), '*' || concat_ws(', ', class, state) || '*'))
    FROM part
$$;

-- The way forward, then the ways from each stage to the compensations, then those in reverse.
-- An instance has taken a backward edge once the saga has got to, or past, where that leads.
CREATE FUNCTION saga._diagram_edges(d saga.definition, i saga.instance)
RETURNS TABLE (n bigint, source text, target text, label text, backward boolean, taken boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH stage AS (
        SELECT s.stage, bool_or(s.pivot) AS pivot, bool_or(s.action IS NOT NULL) AS acts,
               bool_or(s.action ->> 'kind' = 'command') AS sends, count(*) > 1 AS forks,
               CASE count(s.parallel) WHEN 0 THEN 's' || min(s.position) ELSE 'sg' || s.stage END AS node,
               CASE WHEN count(s.compensation) = 0 THEN NULL
                    WHEN count(s.parallel) = 0 THEN 'c' || min(s.position)
                    ELSE 'cg' || s.stage END AS undo,
               bool_or(s.position = i.culprit) AS turned,
               bool_or(progress <> '.' OR s.position = i.culprit) AS reached,
               bool_or(progress IN ('c', 'C', '#')) AS undoing
        FROM saga.definition_step s, substr(i.progress, s.position, 1) progress
        WHERE s.definition = d.id GROUP BY s.stage
    ), placed AS (
        SELECT *, lag(node, 1, 'started') OVER so_far AS previous,
               max(stage) FILTER (WHERE undo IS NOT NULL) OVER before AS undo_before,
               count(*) FILTER (WHERE pivot) OVER before = 0 AND acts AS may_fail,
               forks AND undo IS NOT NULL OR undoing AS undoes_itself,
               bool_or(turned) OVER before IS NOT TRUE AS not_beyond_turn,
               i.status = 'compensated' OR bool_or(undoing) OVER before AS undone_from_here
        FROM stage
        WINDOW so_far AS (ORDER BY stage),
               before AS (so_far ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ), edge (part, rank, source, target, label, taken) AS (
        SELECT 1, stage, previous, node, NULL, reached FROM placed
        UNION ALL
        (SELECT 1, stage + 1, node, 'completed', NULL, i.status = 'completed'
         FROM placed ORDER BY stage DESC LIMIT 1)
        UNION ALL
        SELECT e.* FROM placed p
        LEFT JOIN stage earlier ON earlier.stage = p.undo_before
        CROSS JOIN coalesce(earlier.undo, 'compensated') onward
        CROSS JOIN LATERAL (
            SELECT 2, 2 * p.stage, p.node, onward, 'failed',
                   p.turned AND NOT p.undoes_itself AND p.undone_from_here
            WHERE p.may_fail AND NOT (p.forks AND p.undo IS NOT NULL)
            UNION ALL
            SELECT 2, 2 * p.stage + 1, p.node, p.undo, CASE WHEN p.forks THEN 'failed' ELSE 'in doubt' END,
                   p.turned AND p.undoes_itself AND (p.undoing OR p.undone_from_here)
            WHERE p.undo IS NOT NULL AND (p.forks OR p.sends)
            UNION ALL
            SELECT 3, -p.stage, p.undo, onward, NULL,
                   p.not_beyond_turn AND (p.undoes_itself OR NOT p.turned) AND p.undone_from_here
            WHERE p.undo IS NOT NULL) e)
    SELECT row_number() OVER (ORDER BY part, rank) - 1, source, target, label, part > 1, taken IS TRUE
    FROM edge
$$;

CREATE FUNCTION saga._diagram(d saga.definition, i saga.instance) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH node AS (
        SELECT * FROM saga._diagram_nodes(d, i)
    ), edge AS (
        SELECT * FROM saga._diagram_edges(d, i)
    ), terminal (id, label, state) AS (
        SELECT 'started', format(E'`**%s**\nversion %s%s`', saga._diagram_text(d.name), d.version,
                                 CASE i.status WHEN 'queued' THEN E'\n*queued*' END),
               CASE i.status WHEN 'queued' THEN 'running' ELSE 'done' END
        UNION ALL
        SELECT target, target, CASE WHEN i.status = target THEN 'done' END
        FROM edge WHERE target IN ('completed', 'compensated') GROUP BY target
    ), member (class, id) AS (
        SELECT CASE WHEN i.id IS NULL THEN kind ELSE replace(coalesce(state, 'ahead'), ' ', '_') END, id
        FROM (SELECT kind, state, side || position FROM node
              UNION ALL SELECT 'terminal', state, id FROM terminal) every (kind, state, id)
        UNION
        SELECT 'parallel', side || 'g' || stage FROM node WHERE parallel IS NOT NULL
    ), palette (class, fill, stroke, ink) AS (VALUES
        ('terminal', '#f1f5f9', '#64748b', '#0f172a'), ('parallel', 'none', '#94a3b8', '#64748b'),
        ('compensatable', '#dbeafe', '#2563eb', '#0f172a'), ('pivot', '#fef3c7', '#d97706', '#0f172a'),
        ('retriable', '#dcfce7', '#16a34a', '#0f172a'), ('compensation', '#fee2e2', '#dc2626', '#0f172a'),
        ('ahead', '#f8fafc', '#cbd5e1', '#64748b'), ('skipped', '#f1f5f9', '#64748b', '#475569'),
        ('running', '#dbeafe', '#2563eb', '#0f172a'), ('done', '#dcfce7', '#16a34a', '#0f172a'),
        ('failed', '#fee2e2', '#dc2626', '#0f172a'), ('in_doubt', '#fef3c7', '#d97706', '#0f172a'),
        ('stuck', '#b91c1c', '#7f1d1d', '#ffffff')
    ), line (part, rank, line) AS (
        SELECT CASE id WHEN 'started' THEN 1 ELSE 4 END, length(id), format('%s(["%s"])', id, label)
        FROM terminal
        UNION ALL
        SELECT CASE side WHEN 's' THEN 2 ELSE 3 END, stage,
               CASE WHEN parallel IS NULL THEN min(node)
                    ELSE format(E'subgraph %sg%s ["`**%s%s**`"]\n        %s\n    end', side, stage,
                                CASE side WHEN 'c' THEN 'undo ' END, saga._diagram_text(parallel),
                                string_agg(node, E'\n        ' ORDER BY position)) END
        FROM node GROUP BY side, stage, parallel
        UNION ALL
        SELECT 5, n, format('%s %s%s %s', source,
                            CASE WHEN taken THEN '==>' WHEN backward THEN '-.->' ELSE '-->' END,
                            '|' || label || '|', target)
        FROM edge
        UNION ALL
        SELECT 6, 0, format('linkStyle %s stroke:#94a3b8', string_agg(n::text, ',' ORDER BY n))
        FROM edge WHERE i.id IS NOT NULL AND NOT taken HAVING count(*) > 0
        UNION ALL
        SELECT 7, 0, format(E'classDef %s fill:%s,stroke:%s,color:%s\n    class %s %1$s',
                            class, fill, stroke, ink, string_agg(id, ',' ORDER BY id COLLATE "C"))
        FROM member JOIN palette USING (class) GROUP BY class, fill, stroke, ink)
    SELECT E'---\nconfig: {flowchart: {wrappingWidth: 280}}\n---\nflowchart TD\n' ||
           string_agg('    ' || line || E'\n', '' ORDER BY part, rank, line COLLATE "C")
    FROM line
$$;

CREATE FUNCTION saga.diagram(name text, instance uuid DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    drawn saga.definition;
    marked saga.instance;
BEGIN
    PERFORM outbox._require(name, 'name');
    SELECT * INTO drawn FROM saga.definition d WHERE d.name = diagram.name COLLATE "C"
    ORDER BY d.version DESC LIMIT 1;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('saga "%s" is not defined', name),
            HINT = 'Define it with saga.define(), or look up its name in saga.definitions.';
    END IF;

    IF instance IS NOT NULL THEN
        SELECT * INTO marked FROM saga.instance i WHERE i.id = instance;
        SELECT * INTO drawn FROM saga.definition d
        WHERE d.id = marked.definition AND d.name = drawn.name;
        IF NOT FOUND THEN
            RAISE undefined_object USING
                MESSAGE = format('saga "%s" has no instance %s', name, instance),
                HINT = 'The view saga.instances lists the instances, with the names of their sagas.';
        END IF;
    END IF;
    RETURN saga._diagram(drawn, marked);
END
$$;
COMMENT ON FUNCTION saga.diagram IS
    'A saga as a Mermaid flowchart: its latest version, or that of an instance with its path marked.';
