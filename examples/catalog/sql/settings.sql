-- Run on each new connection of the pool. $1 is the schema, and $2 the timeout in milliseconds.
SELECT set_config('search_path', quote_ident($1), false),
       -- The commits rest on each statement seeing what was committed while it waited for a lock.
       set_config('default_transaction_isolation', 'read committed', false),
       -- The server, too, gives up on a client that is cut off or paused, and frees its row locks.
       set_config('statement_timeout', $2, false),
       set_config('idle_in_transaction_session_timeout', $2, false),
       -- What is acknowledged, and what cleanup has acted on, must survive a crash. Any other
       -- level is set too, so that a reload of the server's settings cannot turn it off.
       set_config('synchronous_commit',
                  coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false)
