-- Plans what the claim runs once its barriers are free, so that a hand-over does not wait for that.
DEALLOCATE ALL;
PREPARE conflicting_terms AS
{conflicting_terms};
PREPARE open_term (boolean) AS
{open_term};
EXECUTE conflicting_terms;
EXECUTE open_term (false)
