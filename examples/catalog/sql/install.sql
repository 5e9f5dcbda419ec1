-- Creates the root's tables in its schema, which is the session's search_path, unless they are there.
DO $install$ BEGIN
IF to_regclass('blob') IS NOT NULL THEN
    RETURN;
END IF;
-- IF NOT EXISTS would need CREATE on the database, even for a schema that was made beforehand.
IF current_schema() IS NULL THEN
    EXECUTE 'CREATE SCHEMA ' || current_setting('search_path');
END IF;

-- A blob goes pending -> live -> dead, or pending -> dead, and never back. It is live exactly while
-- an object or a part refers to it.
CREATE TABLE blob (
    id uuid PRIMARY KEY,
    size bigint NOT NULL,
    state text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'live', 'dead')),
    -- Its file may yet appear. Cleanup keeps such a row, or it would lose track of that file.
    publishing boolean NOT NULL DEFAULT true,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON blob (id) WHERE state <> 'live';

CREATE TABLE object (
    name text COLLATE "C" PRIMARY KEY,
    blob uuid NOT NULL UNIQUE REFERENCES blob
);

CREATE TABLE upload (
    id uuid PRIMARY KEY,
    name text NOT NULL,
    touched_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE part (
    upload uuid REFERENCES upload ON DELETE CASCADE,
    number integer,
    blob uuid NOT NULL UNIQUE REFERENCES blob,
    PRIMARY KEY (upload, number)
);

-- However a reference ends, its blob dies in the same transaction.
CREATE FUNCTION kill_blob() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE blob SET state = 'dead' WHERE id = OLD.blob;
    RETURN NULL;
END $$;
CREATE TRIGGER kill_blob AFTER UPDATE OF blob OR DELETE ON object
    FOR EACH ROW EXECUTE FUNCTION kill_blob();
CREATE TRIGGER kill_blob AFTER UPDATE OF blob OR DELETE ON part
    FOR EACH ROW EXECUTE FUNCTION kill_blob();

-- The three commits follow. An SQLSTATE of HT and three digits is answered with that HTTP status.

-- Competes with cleanup, which takes the same row from pending to dead. Only one of them wins.
CREATE FUNCTION make_live(new_blob uuid) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    UPDATE blob SET state = 'live', publishing = false WHERE id = new_blob AND state = 'pending';
    IF NOT FOUND THEN
        RAISE SQLSTATE 'HT503' USING MESSAGE = 'cleanup took this upload for abandoned; send it again';
    END IF;
END $$;

-- Its row lock puts an upload's parts, its completion and its abort in one order.
CREATE FUNCTION lock_upload(upload_id uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    object_name text;
BEGIN
    UPDATE upload SET touched_at = now() WHERE id = upload_id RETURNING name INTO object_name;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'HT404' USING MESSAGE = format('there is no upload %s', upload_id);
    END IF;
    RETURN object_name;
END $$;

CREATE FUNCTION commit_object(new_blob uuid, object_name text)
RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM make_live(new_blob);
    INSERT INTO object VALUES (object_name, new_blob)
    ON CONFLICT (name) DO UPDATE SET blob = new_blob;
END $$;

CREATE FUNCTION commit_part(new_blob uuid, upload_id uuid, part_number integer)
RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM lock_upload(upload_id);
    PERFORM make_live(new_blob);
    INSERT INTO part VALUES (upload_id, part_number, new_blob)
    ON CONFLICT (upload, number) DO UPDATE SET blob = new_blob;
END $$;

-- new_blob was joined from the blobs in `joined`, which must still be the upload's parts.
CREATE FUNCTION commit_upload(new_blob uuid, upload_id uuid, joined uuid[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    object_name text := lock_upload(upload_id);
BEGIN
    IF joined <> ARRAY(SELECT blob FROM part WHERE upload = upload_id ORDER BY number) THEN
        RAISE SQLSTATE 'HT409' USING MESSAGE = 'the parts changed meanwhile; complete the upload again';
    END IF;
    PERFORM commit_object(new_blob, object_name);
    DELETE FROM upload WHERE id = upload_id;
END $$;

END $install$
