"""Which files each figure needs, and the job that makes each. Light enough to import on every parse."""
