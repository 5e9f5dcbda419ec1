SELECT EXISTS (SELECT FROM ownership.closed_term WHERE root = {root} AND token = {token})
