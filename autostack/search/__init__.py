"""The search: a policy that selects jobs, the state that it reads, and the loop that runs it."""
