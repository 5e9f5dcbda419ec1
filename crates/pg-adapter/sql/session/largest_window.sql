SELECT greatest((SELECT max(window_ms) FROM ownership.open_term),
                (SELECT max(window_ms) FROM ownership.closed_term), 0)
