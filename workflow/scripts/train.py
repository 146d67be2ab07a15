"""Train a batch of retrainings."""

from codim.jobs.training import train_batch

main = train_batch
